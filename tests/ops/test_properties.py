"""Every C++ op on seeded random sizes, layouts and thread counts, against float64.

.ci/sanitize runs many more seeds of these under AddressSanitizer and UBSan.
"""

import copy
import math
import os
import random
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch import nn

from gaitfast import ops
from gaitfast.ops import reference
from gaitfast.ops.conv import conv_down_activate
from gaitfast.ops.matmul import matmul
from gaitfast.ops.norm import norm_activate
from gaitfast.ops.pool import pool_walks
from tests.ops import test_conv, test_crop, test_lstm, test_pool
from tests.ops.problems import batch_norm, chains, clips, generator, in_float64, relative_error

SEEDS = int(os.environ.get("GAITFAST_TEST_SEEDS", "3"))
# With a channel or two, a sum can cancel and magnify its rounding. A wrong index gives errors near 1.
TOLERANCES = {torch.float32: 2e-4, torch.bfloat16: 0.1}


class Draw(random.Random):
    def size(self, most):
        """From 1 to `most`, with every order of magnitude as likely."""
        return int(math.exp(self.uniform(0, math.log(most + 1))))

    def layout(self, images):
        return images.contiguous(memory_format=self.choice([torch.contiguous_format, torch.channels_last]))

    def precision(self, op):
        """The op, in bfloat16 at times, and the error that it may have."""
        if self.random() < 0.3:
            return torch.autocast("cpu", torch.bfloat16)(op), TOLERANCES[torch.bfloat16]
        return op, TOLERANCES[torch.float32]


@pytest.fixture(params=range(SEEDS))
def draw(request, isa, monkeypatch):
    draw = Draw(f"{request.function.__name__} {isa} {request.param}")
    torch.manual_seed(draw.getrandbits(32))
    threads = draw.choice([1, 1, 2, 3, 4, 6])
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)  # of our kernels only
    return draw


def random_convolution(draw, name):
    sizes = draw.size(40), draw.size(80), draw.size(80), draw.size(20), draw.size(20)
    x, weight, bias = test_conv.problem(name, *sizes, odd=(draw.randint(0, 1), draw.randint(0, 1)))
    return [draw.layout(x), draw.layout(weight), bias]


def random_chains(draw):
    between = [
        lambda width: [],
        lambda width: [batch_norm(width)],
        # With a slope near 1, a gate that rounding flips matters little.
        lambda width: [nn.LeakyReLU(0.999), batch_norm(width)],
    ]
    latent, depth, channels = draw.size(40), draw.randint(0, 3), draw.size(8)
    views = [
        generator(
            [latent, *(draw.size(50) for _ in range(depth)), channels],
            draw.choice(between),
            draw.choice([None, nn.Sigmoid, nn.Tanh]),
            bias=draw.random() < 0.5,
        )
        for _ in range(draw.size(3))
    ]
    return chains(views, draw.size(150 >> depth))


def random_clips(draw):
    hidden = 1 + draw.size(
        70
    )  # a single unit's gradient can cancel over the clips, which leaves its rounding
    sizes = draw.size(100), draw.size(12), draw.size(70), hidden, draw.size(3), 1 + draw.size(200)
    problem = clips(*sizes, batch_first=draw.random() < 0.5, bias=draw.random() < 0.8)
    return problem, draw.choice([None, torch.randint(1, sizes[1] + 1, sizes[:1])])


@pytest.mark.parametrize("name", ["conv_down", "conv_up"])
def test_convolution(draw, name):
    op, tolerance = draw.precision(getattr(ops, name))
    assert max(test_conv.errors(name, random_convolution(draw, name), op)) < tolerance


def test_convolution_with_its_activation(draw):
    x, weight, shift = random_convolution(draw, "conv_down")
    op, tolerance = draw.precision(conv_down_activate)
    scale = torch.randn_like(shift)
    expected = reference.conv_down(*in_float64(x, weight)) * scale[:, None, None] + shift[:, None, None]
    assert relative_error(op(x, weight, scale, shift, 0.2), nn.LeakyReLU(0.2)(expected)) < tolerance


def test_langevin(draw):
    z, views, targets = random_chains(draw)
    weights = torch.rand([draw.choice([1, size]) for size in targets.shape])
    mask = draw.choice([None, weights * (weights > 0.3)])
    z /= 100  # or its own rounding would hide the small steps
    settings = {"steps": draw.size(2), "step_size": 0.01, "noise": 0.01, "seed": draw.getrandbits(63)}
    expected = reference.langevin(*in_float64(z, views, targets), mask=mask, **settings)
    op, tolerance = draw.precision(ops.langevin)
    assert relative_error(op(z, views, targets, mask=mask, **settings) - z, expected - z) < tolerance


@pytest.mark.parametrize("name", ["lstm_identity_loss", "lstm_gait_feature"])
def test_lstm_with_gradients(draw, name):
    problem, lengths = random_clips(draw)
    op, tolerance = draw.precision(getattr(ops, name))
    arguments = problem if name == "lstm_identity_loss" else problem[:2]
    assert test_lstm.errors(name, *arguments, run=op, lengths=lengths).max() < tolerance


def test_matmul(draw):
    rows, depth, columns = (draw.size(600) for _ in range(3))
    factors = [
        torch.randn(shape) if draw.random() < 0.5 else torch.randn(shape[::-1]).T
        for shape in ((rows, depth), (depth, columns))
    ]
    op, tolerance = draw.precision(matmul)
    expected = test_conv.with_gradients(torch.matmul, *in_float64(*factors))
    assert max(map(relative_error, test_conv.with_gradients(op, *factors), expected)) < tolerance


def test_norm(draw):
    x = draw.layout(torch.randn(3 + draw.size(20), draw.size(70), draw.size(12), draw.size(12)))
    norm = batch_norm(x.shape[1]).train(draw.random() < 0.7)
    modules = nn.Sequential(copy.deepcopy(norm), nn.LeakyReLU(0.2)).double()
    expected = test_conv.with_gradients(modules, x.double())
    results = test_conv.with_gradients(partial(norm_activate, norm=norm, slope=0.2), x)
    assert max(map(relative_error, results, expected)) < TOLERANCES[torch.float32]


def random_maps(draw, rows):
    """Sequences with ties, in a layout that the kernel reads or in any other, and lengths for them."""
    x = torch.randn(draw.size(6), draw.size(70), draw.size(20), rows, draw.size(14)).mul(4).round()
    layout = draw.choice([*test_pool.LAYOUTS.values(), draw.sample(range(5), 5)])
    x = test_pool.laid_out(x, layout).to(draw.choice([torch.float32, torch.float32, torch.bfloat16]))
    if draw.random() < 0.3:
        x = x[(slice(None),) * draw.choice([0, 1, 2, 4]) + (slice(None, None, 2),)]
    return x, draw.choice([None, torch.randint(1, x.shape[2] + 1, x.shape[:1])])


def test_pool_time(draw):
    x, lengths = random_maps(draw, draw.size(12))
    test_pool.assert_matches_reference("pool_time", x, mode=draw.choice(["max", "mean"]), lengths=lengths)


def test_pool_strips(draw):
    bins = [draw.size(4) for _ in range(draw.size(3))]
    x, lengths = random_maps(draw, math.lcm(*bins) * draw.size(3))
    modes = {"over_time": draw.choice(test_pool.OVER_TIME), "over_strips": draw.choice(test_pool.OVER_STRIPS)}
    test_pool.assert_matches_reference("pool_strips", x, bins=bins, lengths=lengths, **modes)


def test_pool_walks(draw):
    x = torch.randn(draw.size(4), draw.size(60), draw.size(12), draw.size(12), draw.size(70))
    clip = draw.size(9), draw.size(4)
    assert relative_error(pool_walks(x, *clip), reference.pool.pool_walks(x.double(), *clip)) < 1e-6


def test_soft_mask_crop(draw):
    sizes = draw.size(9), draw.size(200), draw.size(200), draw.choice([1, 3, 3, 5])
    frames, masks, boxes = test_crop.scene(*sizes, mask_dtype=draw.choice(test_crop.MASK_DTYPES))
    if draw.random() < 0.3:
        frames, masks = frames.transpose(1, 2), masks.transpose(1, 2)
    size, scale = (draw.size(100), draw.size(100)), 10 ** draw.uniform(-2, 2)
    indices = draw.choice([None, torch.randint(len(frames), [len(boxes)])])
    test_crop.assert_matches_reference(frames, masks, boxes, size=size, scale=scale, frame_indices=indices)


def spoil(draw, tensor):
    """Scatters NaNs with any payload, infinities and extremes."""
    bits = torch.tensor([0x7FFFFFFF, -1, 0x7FC00000, 0x7F800000, -0x800000, 0x7F7FFFFF, 1], dtype=torch.int32)
    values = bits[torch.randint(len(bits), tensor.shape)].view(torch.float32)
    spoilt = torch.where(torch.rand(tensor.shape) < draw.random(), values, tensor.detach())
    spoilt[0] = tensor.detach()[0]
    return spoilt


def test_values_that_are_not_numbers_leave_other_rows_alone(draw):
    z, views, targets = random_chains(draw)
    x, weight, _ = random_convolution(draw, "conv_up")
    features, lstm, _, _ = clips(draw.size(20), draw.size(5), draw.size(20), draw.size(40), 2, 2)
    for op, rows in (
        (partial(ops.langevin, generators=views, targets=targets, steps=1, seed=0), z),
        (partial(ops.conv_up, weight=weight), x),
        (partial(ops.lstm_gait_feature, lstm=lstm), features),
    ):
        assert torch.equal(op(spoil(draw, rows))[0], op(rows)[0])


# Asks for one channel more than the buffer has. It leaves torch out, which is slow to load under a sanitizer.
OVERRUN = """
import ctypes, sys, _native as native
x, out = native.Scratch(2), native.Scratch(3)
x_at, out_at = (ctypes.addressof(ctypes.c_float.from_buffer(buffer)) for buffer in (x, out))
runtime = native.Runtime(getattr(native.Isa, sys.argv[1]), 1)
native.activate(runtime, native.Norm(1, 3, x_at, out_at, out_at, out_at, 1), out_at)
"""


@pytest.mark.skipif("GAITFAST_TEST_SANITIZED" not in os.environ, reason="needs the build of .ci/sanitize")
def test_the_sanitizer_sees_a_masked_load_overrun_scratch_memory(isa):
    folder = os.environ["GAITFAST_TEST_SANITIZED"]
    child = subprocess.run([sys.executable, "-c", OVERRUN, isa], cwd=folder, capture_output=True, text=True)
    assert child.returncode and "heap-buffer-overflow" in child.stderr
