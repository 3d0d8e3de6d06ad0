"""Every op through every way in which PyTorch differentiates or hooks a call."""

import re

import pytest
import torch
from torch import func, nn

from gaitfast import ops
from gaitfast.models.layers import run_layers
from gaitfast.ops import pool, reference
from gaitfast.ops.backend import INSTRUCTION_SETS
from tests.ops.derivatives import WAYS, Problem, check
from tests.ops.problems import batch_norm, chains, clips, generator


def public(name, *arguments, **options):
    return Problem(getattr(ops, name), getattr(reference, name), *arguments, **options)


def layers(shape, *modules):
    stack = nn.Sequential(*modules)
    return Problem(
        lambda x, stack: run_layers(stack, x), lambda x, stack: stack(x), torch.randn(shape), stack
    )


def weighted_loss():
    def on(side):
        return lambda *arguments: side.lstm_identity_loss(*arguments[:4], step_weights=arguments[4])

    return Problem(on(ops), on(reference), *clips(2, 3, 3, 4, 1, 5, bias=False), torch.rand(3))


def langevin():
    z, generators, targets = chains([generator([3, 4, 1], lambda width: [batch_norm(width), nn.ReLU()])], 2)
    return public("langevin", z, nn.ModuleList(generators), targets, steps=2, seed=1)


def crop():
    frames, boxes = torch.randint(256, (2, 9, 8, 3), dtype=torch.uint8), torch.tensor([[1, 0.3, 6, 8.2]] * 2)

    def on(op):
        return lambda masks, boxes: op(frames, masks.sigmoid(), boxes, size=(4, 3))

    def plain(frames, masks, boxes, size):
        return reference.soft_mask_crop(frames, masks, boxes, size=size, dtype=masks.dtype)

    return Problem(on(ops.soft_mask_crop), on(plain), torch.randn(2, 9, 8), boxes)


LENGTHS = torch.tensor([3, 2])
PROBLEMS = {
    "conv_down": lambda: public(
        "conv_down", torch.randn(2, 5, 5, 4), torch.randn(3, 5, 4, 4) / 8, torch.randn(3)
    ),
    "conv_up": lambda: public("conv_up", torch.randn(2, 3, 2, 3), torch.randn(3, 5, 4, 4) / 4),
    "lstm_identity_loss": lambda: public("lstm_identity_loss", *clips(2, 3, 3, 4, 2, 5), lengths=LENGTHS),
    "lstm_identity_loss with step_weights": weighted_loss,
    "lstm_gait_feature": lambda: public(
        "lstm_gait_feature", *clips(2, 3, 3, 4, 2, 5, batch_first=False)[:2], lengths=LENGTHS
    ),
    "dropout": lambda: public("lstm_gait_feature", *clips(2, 3, 3, 4, 2, 5, dropout=0.4)[:2]),
    "langevin": langevin,
    "soft_mask_crop": crop,
    "pool_time": lambda: public("pool_time", torch.randn(2, 3, 3, 2, 2), lengths=LENGTHS),
    "pool_strips": lambda: public("pool_strips", torch.randn(2, 3, 3, 2, 2), [1, 2], lengths=LENGTHS),
    "pool_walks": lambda: Problem(
        pool.pool_walks, reference.pool.pool_walks, torch.randn(1, 5, 2, 2, 3), 2, 2
    ),
    "matmul": lambda: layers(
        (2, 3), nn.Linear(3, 4), nn.Unflatten(1, (4, 1, 1)), nn.ConvTranspose2d(4, 2, 4)
    ),
    "norm_activate": lambda: layers((3, 4, 2, 3), batch_norm(4).train(), nn.LeakyReLU(0.2)),
    "conv_down_activate": lambda: layers((2, 3, 4, 4), nn.Conv2d(3, 4, 4, 2, 1), batch_norm(4), nn.ReLU()),
}


@pytest.fixture(autouse=True)
def fused():
    with ops.use_backend(INSTRUCTION_SETS[-1]):
        yield


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("op", PROBLEMS)
def test_gives_pytorchs_answer(op, way):
    if (op, way) == ("norm_activate", "third order"):
        pytest.skip("PyTorch's batch norm has no third derivative to compare with")
    if op == "dropout" and re.search("func.vmap|jacfwd|func.hessian|forward jacobian", way):
        pytest.skip("by default vmap refuses every random op")
    check(PROBLEMS[op], way)


@pytest.mark.parametrize("op", [op for op in PROBLEMS if "step_weights" not in op])
def test_an_ordinary_step_stays_in_the_kernels(op):
    problem = PROBLEMS[op]()
    with torch.device("cpu"), torch.profiler.profile() as profile:
        problem(problem.x.requires_grad_()).sum().backward()
    names = {event.name for event in profile.events()}
    assert any(name.startswith("gaitfast::") for name in names)
    assert not names & {"aten::mm", "aten::convolution", "aten::leaky_relu", "aten::batch_norm"}


def test_mapped_labels_and_lengths_are_checked():
    features, lstm, classifier, _ = clips(1, 3, 3, 4, 1, 5)
    loss = func.vmap(
        lambda labels, lengths: ops.lstm_identity_loss(features, lstm, classifier, labels, lengths=lengths)
    )
    good = torch.tensor([[1], [3]])
    assert loss(good, good).isfinite().all()
    with pytest.raises(ValueError, match="labels"):
        loss(torch.tensor([[1], [-100]]), good)
    with pytest.raises(ValueError, match="lengths"):
        loss(good, good - 1)


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_mapped_dropout_follows_the_randomness_asked_for(randomness):
    features, lstm, _, _ = clips(2, 3, 3, 4, 2, 5, dropout=0.4)
    mapped = func.vmap(lambda x: ops.lstm_gait_feature(x, lstm), randomness=randomness)
    assert torch.allclose(*mapped(features.expand(2, -1, -1, -1))) == (randomness == "same")


def test_weights_changed_before_backward_are_refused_as_in_pytorch():
    features, lstm, classifier, labels = clips(2, 3, 3, 4, 1, 5)
    loss = ops.lstm_identity_loss(features, lstm, classifier, labels)
    nn.init.zeros_(lstm.weight_hh_l0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
