"""The launchers' work in plain PyTorch, for a call in which a kernel raises.

By then the op is below autograd and has tensors instead of modules, and may be part of a compiled graph.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gaitfast.ops import backend, reference
from gaitfast.ops.generator import Generator, Layer
from gaitfast.ops.langevin import Chains
from gaitfast.ops.lstm import Identities, Sequences
from gaitfast.ops.reference.lstm import Unrolled


@contextlib.contextmanager
def _own_autograd(device: torch.device) -> Iterator[None]:
    """Leaving inference mode switches autograd back on. The hooks hide those of a caller's checkpoint."""
    hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach)
    with torch.inference_mode(False), torch.enable_grad(), hooks, torch.autocast(device.type, enabled=False):
        yield


def backed_by(op: str, plain: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a launcher of `op`. One of its arguments is the Sequences or the Chains."""

    def decorate(launch: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(launch)
        def guarded(*args: Any) -> Any:
            device = next(arg[0] for arg in args if isinstance(arg, Sequences | Chains)).device
            return backend.launch_or(
                op, device, lambda: launch(*args), lambda: _own_autograd(device)(plain)(*args)
            )

        return guarded

    return decorate


def _copy(generator: Generator) -> Generator:
    """Autograd can't save a tensor that was made in inference mode."""
    layers = [
        Layer(layer.weight.clone(), layer.slope, *(v if v is None else v.clone() for v in layer.vectors))
        for layer in generator.layers
    ]
    return generator._replace(layers=layers)


def langevin(generators: list[Generator], chains: Chains) -> Tensor:
    options = {name: value for name, value in chains._asdict().items() if name != "dtype"}
    views = [_copy(generator).generate for generator in generators]
    return reference.langevin(generators=views, **options).contiguous()


def _leaves(*tensors: Tensor) -> list[Tensor]:
    """Copies, since autograd can't save a tensor that was made in inference mode."""
    return [tensor.detach().clone().requires_grad_() for tensor in tensors]


def _flat_gradients(result: Tensor, leaves: list[Tensor], grad: Tensor | None = None) -> Tensor:
    return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(result, leaves, grad)])


def identity_loss(clips: Sequences, identities: Identities, with_gradients: bool) -> tuple[Tensor, Tensor]:
    with torch.set_grad_enabled(with_gradients):
        leaves = _leaves(clips.features, *clips.weights, identities.weight, identities.bias)
        features, *weights, weight, bias = leaves
        loss = reference.lstm_identity_loss(
            features,
            Unrolled(weights),
            lambda means: functional.linear(means, weight, bias),
            identities.labels,
            lengths=clips.lengths,
            step_weights=identities.step_weights,
        )
    return loss.detach(), _flat_gradients(loss, leaves) if with_gradients else loss.new_empty(0)


@torch.no_grad()
def gait_feature(clips: Sequences) -> Tensor:
    return reference.lstm_gait_feature(
        clips.features, Unrolled(clips.weights), lengths=clips.lengths
    ).contiguous()


def gait_feature_backward(clips: Sequences, grad: Tensor) -> Tensor:
    features, *weights = leaves = _leaves(clips.features, *clips.weights)
    feature = reference.lstm_gait_feature(features, Unrolled(weights), lengths=clips.lengths)
    return _flat_gradients(feature, leaves, grad)
