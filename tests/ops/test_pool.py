"""Pooling over time and strips against float64. test_properties.py adds random sizes and strides."""

from functools import partial

import pytest
import torch

from gaitfast import ops
from gaitfast.ops import pool, reference
from tests.ops.test_conv import with_gradients
from tests.ops.test_sizes import MEMORY, ends_of, far_apart

LAYOUTS = {"BCTHW": (0, 1, 2, 3, 4), "BTCHW": (0, 2, 1, 3, 4), "BTHWC": (0, 2, 3, 4, 1)}
OVER_TIME = ["max", "mean", "both"]
OVER_STRIPS = ["max+mean", *OVER_TIME]
LENGTHS = torch.tensor([19, 1, 8])


def laid_out(x, layout):
    return torch.empty_permuted(x.shape, layout, dtype=x.dtype).copy_(x)


def assert_matches_reference(name, x, **options):
    pooled, gradient = with_gradients(partial(getattr(ops, name), **options), x)
    assert pooled.dtype == x.dtype
    rounded = lambda x: getattr(reference, name)(x, **options).to(pooled.dtype)  # noqa: E731
    expected = with_gradients(rounded, x.double())
    tolerances = {"rtol": 1e-2, "atol": 1e-5} if x.dtype == torch.bfloat16 else {"rtol": 1e-5, "atol": 1e-5}
    torch.testing.assert_close((pooled, gradient), expected, check_dtype=False, equal_nan=True, **tolerances)


@pytest.fixture(params=LAYOUTS)
def x(request):
    """Small whole numbers, so that most maxima are tied."""
    return laid_out(torch.randint(-3, 3, (3, 27, 19, 6, 5)).float(), LAYOUTS[request.param])


def test_the_defaults_are_the_head_of_gaitset(x):
    maps = x.max(2).values
    levels = [maps.reshape(3, 27, count, -1) for count in (1, 2, 3)]
    expected = torch.cat([strips.mean(3) + strips.max(3).values for strips in levels], 2)
    for side in (ops, reference):
        torch.testing.assert_close(side.pool_strips(x, [1, 2, 3]), expected)
        torch.testing.assert_close(side.pool_strips(x, 3), expected[..., 3:])
        assert torch.equal(side.pool_time(x), maps)


def test_both_gives_maxima_before_means(x):
    maps = torch.cat([x.amax(2), x.mean(2)], 1)
    expected = torch.cat([maps.amax(3), maps.mean(3)], 1)
    torch.testing.assert_close(ops.pool_strips(x, 6, over_time="both", over_strips="both"), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("lengths", [None, LENGTHS])
def test_values_and_gradients_with_ties(isa, x, lengths, dtype):
    for mode in ("max", "mean"):
        assert_matches_reference("pool_time", x.to(dtype), mode=mode, lengths=lengths)
    for over_time, over_strips, bins in zip(OVER_TIME * 2, OVER_STRIPS, [[2, 3], 2, 6, 1], strict=False):
        modes = {"over_time": over_time, "over_strips": over_strips}
        assert_matches_reference("pool_strips", x.to(dtype), bins=bins, lengths=lengths, **modes)


@pytest.mark.parametrize("share", [0.002, 0.3, 1])
@pytest.mark.parametrize("values", [[torch.nan], [-torch.inf], [torch.inf, -torch.inf, torch.nan]], ids=str)
def test_nan_and_infinities_are_pooled_as_in_pytorch(isa, x, values, share):
    odd = torch.tensor(values)[torch.randint(len(values), x.shape)]
    x.copy_(odd.where(torch.rand(x.shape) < share, x))
    assert_matches_reference("pool_time", x)
    assert_matches_reference("pool_strips", x, bins=[1, 3], over_time="both", over_strips="both")
    walks = x.permute(0, 2, 3, 4, 1)
    expected = reference.pool.pool_walks(walks[:, :18], 3, 2)
    torch.testing.assert_close(pool.pool_walks(walks[:, :18], 3, 2), expected, equal_nan=True)


@pytest.mark.parametrize("side", [ops, reference])
def test_padding_is_ignored_even_if_it_is_nan(side, x):
    op = partial(side.pool_strips, bins=2, over_time="both")
    alone = torch.cat([op(x[[clip], :, :length]) for clip, length in enumerate(LENGTHS)])
    is_padding = (torch.arange(19) >= LENGTHS[:, None])[:, None, :, None, None]
    pooled, gradient = with_gradients(
        partial(op, lengths=LENGTHS.int()), x.masked_fill_(is_padding, torch.nan)
    )
    torch.testing.assert_close(pooled, alone)
    assert gradient.isfinite().all() and not gradient.masked_select(is_padding).any()


@pytest.mark.parametrize("axis", range(5))
def test_sliced_and_expanded_axes(isa, x, axis):
    for view in (x.narrow(axis, 1, 2), x.narrow(axis, 1, 1), x.narrow(axis, 1, 1).expand_as(x)):
        assert_matches_reference("pool_time", view)
        assert_matches_reference("pool_strips", view, bins=1, over_time="both")


def test_the_gradient_has_the_layout_of_the_input(isa, x):
    pooled, gradient = with_gradients(partial(ops.pool_strips, bins=2), x)
    assert pooled.is_contiguous() and gradient.stride() == x.stride()


def test_a_result_can_be_changed_in_place(x):
    for op in (ops.pool_time, partial(ops.pool_strips, bins=2, over_strips="both")):
        changed = with_gradients(lambda x, op=op: op(x).mul_(2), x)
        torch.testing.assert_close(changed, with_gradients(lambda x, op=op: op(x) * 2, x))


@pytest.mark.parametrize("shape", [(0, 2, 3, 4, 5), (2, 0, 3, 4, 5)])
def test_empty_batches(isa, shape):
    assert_matches_reference("pool_time", torch.empty(shape))
    assert_matches_reference("pool_strips", torch.empty(shape), bins=[1, 2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_the_type_is_kept_under_autocast(x, dtype):
    with torch.autocast("cpu", torch.bfloat16):
        pooled = ops.pool_strips(x.to(dtype), [1, 2])
    torch.testing.assert_close(pooled, ops.pool_strips(x, [1, 2]).to(dtype), rtol=1e-2, atol=1e-2)


def test_long_means_stay_accurate(isa):
    for frames in (2**16, 2**22):
        x = torch.full((1, 1, frames, 1, 1), 0.1)
        assert ops.pool_time(x, "mean").item() == pytest.approx(0.1, rel=1e-4)


@pytest.mark.skipif(MEMORY < 12e9, reason="Linux maps no more memory than the machine has")
def test_clips_and_frames_past_32_bits(isa):
    x = torch.randn(2, 3, 2, 4, 5)
    expected = ops.pool_strips(x, 2)
    assert torch.equal(ops.pool_strips(ends_of(far_apart(x)), 2), expected)
    by_frame = ends_of(far_apart(x.movedim(2, 0).contiguous()))
    assert torch.equal(ops.pool_strips(by_frame.movedim(0, 2), 2), expected)


def test_a_walk_is_pooled_clip_by_clip(isa):
    walk = torch.randn(1, 9, 2, 3, 4)
    clips = {(0, 2, 4): 3, (1, 3, 5): 3, (6, 8): 2, (7, 8): 1}  # their frames, and their weights
    peak = sum(walk[:, list(frames)].amax(1) * weight / 9 for frames, weight in clips.items())
    for op in (pool.pool_walks, reference.pool.pool_walks):
        torch.testing.assert_close(op(walk, 3, 2), torch.stack([peak, walk.mean(1)], 1))


@pytest.mark.parametrize("strips", [0, 3])
def test_opcheck(x, strips):
    torch.library.opcheck(torch.ops.gaitfast.pool, (x.requires_grad_(), LENGTHS, "max", strips))


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles_into_one_graph(x, dynamic):
    def op(x):
        return ops.pool_strips(x, [2, 3], lengths=LENGTHS) + ops.pool_time(x).sum()

    torch.compiler.reset()
    compiled = torch.compile(op, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    torch.testing.assert_close(with_gradients(compiled, x), with_gradients(op, x))


@pytest.mark.parametrize("backend", ["portable", "reference"])
@pytest.mark.parametrize(
    ("argument", "value", "error"),
    [
        ("x", torch.zeros(2, 3, 4, 4), ValueError),
        ("x", torch.zeros(2, 3, 0, 4, 4), ValueError),
        ("x", torch.zeros(2, 3, 5, 4, 4, dtype=torch.uint8), TypeError),
        *(("bins", bins, ValueError) for bins in (3, 0, -2, [], [1, 8])),
        *(("bins", bins, TypeError) for bins in (2.0, "2", None)),
        ("over_time", "max+mean", ValueError),
        ("over_strips", "sum", ValueError),
        *(("lengths", torch.tensor(lengths), ValueError) for lengths in ([1, 0], [1, 6], [1])),
        ("lengths", [1, 2], TypeError),
    ],
)
def test_bad_arguments_are_named(backend, argument, value, error):
    with ops.use_backend(backend), pytest.raises(error, match=f"^{argument} must"):
        ops.pool_strips(**{"x": torch.zeros(2, 3, 5, 4, 4), "bins": 2, argument: value})
