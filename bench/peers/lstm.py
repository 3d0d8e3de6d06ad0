"""Clips to classify, and GaitNet's loss and feature written with nn.LSTM."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gaitfast.ops import reference

Work = Callable[[], object]


class Problem(NamedTuple):
    """The arguments of `lstm_identity_loss`."""

    features: Tensor
    lstm: nn.LSTM
    classifier: nn.Linear
    labels: Tensor


def make_problem(
    clips: int,
    frames: int,
    classes: int,
    device: str,
    *,
    inputs: int = 32,
    hidden: int = 256,
    layers: int = 3,
) -> Problem:
    """The LSTM is by default the paper's."""
    return Problem(
        torch.randn(clips, frames, inputs, device=device, requires_grad=True),
        nn.LSTM(inputs, hidden, layers, batch_first=True, device=device),
        nn.Linear(hidden, classes, device=device),
        torch.randint(classes, (clips,), device=device),
    )


def autocast(problem: Problem, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(problem.features.device.type, dtype, enabled=dtype != torch.float32)


def training_step(loss: Callable[..., Tensor], problem: Problem, dtype: torch.dtype) -> Work:
    """`loss(*problem)` under autocast to `dtype`, and its backward pass."""
    leaves = [problem.features, *problem.lstm.parameters(), *problem.classifier.parameters()]

    def step() -> None:
        for leaf in leaves:
            leaf.grad = None
        with autocast(problem, dtype):
            value = loss(*problem)
        value.backward()

    return step


def weighted_cross_entropy(outputs: Tensor, classifier: nn.Linear, labels: Tensor) -> Tensor:
    """GaitNet eq. 9 from the LSTM's outputs, [B, T, hidden]."""
    steps = torch.arange(1, outputs.shape[1] + 1, device=outputs.device)
    logits = classifier(outputs.cumsum(1) / steps[:, None]).flatten(0, 1)
    losses = nn.functional.cross_entropy(logits, labels.repeat_interleave(len(steps)), reduction="none")
    return (losses.view(len(labels), -1) * steps.square()).mean()


def loss_peers(problem: Problem, dtype: torch.dtype, *, compiled: bool = True) -> dict[str, Work]:
    """The compiler can't better nn.LSTM's own fused kernel, so it gets only what follows that."""
    peers = {"eager": training_step(reference.lstm_identity_loss, problem, dtype)}
    if compiled:
        torch.compiler.reset()
        head = torch.compile(weighted_cross_entropy, dynamic=False)
        peers["compiled"] = training_step(lambda x, lstm, *rest: head(lstm(x)[0], *rest), problem, dtype)
    return peers


def inference(feature: Callable[..., Tensor], problem: Problem, dtype: torch.dtype) -> Work:
    """`feature(features, lstm)` under autocast to `dtype`, without gradients."""

    def run() -> Tensor:
        with torch.inference_mode(), autocast(problem, dtype):
            return feature(problem.features, problem.lstm)

    return run


def feature_peers(problem: Problem, dtype: torch.dtype) -> dict[str, Work]:
    return {"eager": inference(lambda features, lstm: lstm(features)[0].mean(1), problem, dtype)}
