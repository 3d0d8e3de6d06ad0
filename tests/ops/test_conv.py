import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from gaitfast import ops
from gaitfast.ops import reference
from tests.ops.problems import in_float64, relative_error

# Images, coarse and fine channels, and the coarse image's size. The comments say which path each one takes.
SHAPES = [
    (3, 37, 1, 5, 7),  # thin
    (2, 16, 3, 40, 19),  # thin, in bands
    (1, 5, 4, 1, 1),
    (2, 20, 9, 1, 1),  # direct
    (9, 33, 18, 2, 2),  # 2×2 tiles
    (70, 48, 24, 4, 2),  # 4×2 tiles, in several passes
    (5, 64, 32, 8, 8),  # 4×4 tiles
    (1, 19, 21, 39, 35),  # one image in several batches of tiles
    (6, 290, 70, 4, 4),  # a depth of several sweeps
]


def problem(name, images, coarse, fine, height, width, odd=(0, 0)):
    up = name == "conv_up"
    size = (coarse, height, width) if up else (fine, 2 * height + odd[0], 2 * width + odd[1])
    return torch.randn(images, *size), torch.randn(coarse, fine, 4, 4), torch.randn(fine if up else coarse)


def with_gradients(op, *inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    output = op(*inputs)
    grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output.dtype)
    return output, *torch.autograd.grad(output, inputs, grad)


def errors(name, inputs, op=None):
    expected = with_gradients(getattr(reference, name), *in_float64(*inputs))
    return list(map(relative_error, with_gradients(op or getattr(ops, name), *inputs), expected))


@pytest.fixture(params=["conv_down", "conv_up"])
def name(request):
    return request.param


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["planar", "last"])
def test_matches_float64(isa, name, shape, layout):
    x, weight, bias = problem(name, *shape)
    assert max(errors(name, [x.contiguous(memory_format=layout), weight, bias])) < 5e-6


def test_random_shapes_on_several_threads(isa, name, threads):
    draw = random.Random(0).randint
    for _ in range(12):
        sizes = draw(1, 40), draw(1, 40), draw(1, 20), draw(1, 11), draw(1, 11)
        x, weight, _ = problem(name, *sizes, odd=(draw(0, 1), draw(0, 1)))
        threads(draw(1, 6))
        assert max(errors(name, [x, weight])) < 5e-6, sizes


@pytest.mark.parametrize("shape", SHAPES[1::2], ids=str)
def test_output_and_input_gradient_ignore_the_thread_count(name, shape, threads):
    inputs, results = problem(name, *shape), []
    for count in (1, 2, 6):
        threads(count)
        results.append(with_gradients(getattr(ops, name), *inputs)[:2])
    assert all(torch.equal(a, b) for result in results for a, b in zip(result, results[0], strict=True))


def test_calls_from_several_python_threads(name):
    problems = [problem(name, *shape) for shape in SHAPES]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda inputs: getattr(ops, name)(*inputs), problems))
    assert all(map(torch.equal, results, (getattr(ops, name)(*inputs) for inputs in problems)))


def test_takes_any_strides(name):
    x, weight, bias = problem(name, 4, 12, 10, 6, 6)
    strided = [x[::2, :, :, 1:].transpose(2, 3), weight.transpose(2, 3), bias.repeat(2)[::2]]
    assert max(errors(name, strided)) < 5e-6
    assert max(errors(name, [x[:1].expand(3, -1, -1, -1), weight])) < 5e-6


@pytest.mark.parametrize("changed", [None, 0, 1])
def test_memory_format_is_pytorchs(name, changed):
    inputs = list(problem(name, 2, 6, 5, 3, 4))
    if changed is not None:
        inputs[changed] = inputs[changed].contiguous(memory_format=torch.channels_last)
    assert getattr(ops, name)(*inputs).stride() == getattr(reference, name)(*inputs).stride()


@pytest.mark.parametrize("shape", SHAPES[::3], ids=str)
def test_nan_stays_in_its_own_image(isa, name, shape):
    x, weight, bias = problem(name, *shape)
    x[1] = torch.nan
    spoilt = getattr(ops, name)(x, weight, bias).isnan().flatten(1)
    assert spoilt[1].all() and spoilt.any(1).sum() == 1


def test_empty_batch(name):
    output, x_grad, weight_grad, _ = with_gradients(getattr(ops, name), *problem(name, 0, 6, 5, 3, 4))
    assert len(output) == len(x_grad) == 0 and not weight_grad.any()


def test_second_derivatives(name):
    def penalty_gradients(op, *inputs):
        inputs = [tensor.requires_grad_() for tensor in inputs]
        first = torch.autograd.grad(op(*inputs).square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(gradient.square().sum() for gradient in first), inputs)

    inputs = problem(name, 2, 7, 6, 3, 4, odd=(1, 0))
    expected = penalty_gradients(getattr(reference, name), *in_float64(*inputs))
    assert max(map(relative_error, penalty_gradients(getattr(ops, name), *inputs), expected)) < 1e-5


@pytest.mark.parametrize("shape", [(33, 64, 32, 4, 2), (3, 130, 70, 7, 9), (2, 16, 3, 8, 8)], ids=str)
def test_bfloat16_error_is_within_twice_pytorchs(isa, name, shape):
    inputs = problem(name, *shape)
    with torch.autocast("cpu", torch.bfloat16):
        ours, pytorchs = errors(name, inputs), errors(name, inputs, getattr(reference, name))
    assert all(a < 2 * b for a, b in zip(ours, pytorchs, strict=True))
    assert (ours[0] > 1e-4) == (isa == "avx512bf16" and shape[2] > 4)


def test_opcheck():
    coarse, weight, bias = (tensor.requires_grad_() for tensor in problem("conv_up", 2, 6, 5, 3, 4))
    fine = torch.randn(2, 5, 7, 8, requires_grad=True)
    convolve, gradient = torch.ops.gaitfast.convolve, torch.ops.gaitfast.conv_weight_gradient
    torch.library.opcheck(convolve, (coarse, weight, bias, [6, 8], True, torch.float32))
    torch.library.opcheck(convolve, (fine, weight, None, [3, 4], False, torch.float32))
    torch.library.opcheck(gradient, (coarse, fine, torch.float32))


def test_compiles_whole(name):
    compiled = torch.compile(getattr(ops, name), fullgraph=True, backend="aot_eager")
    for shape in ((2, 6, 5, 3, 4), (3, 6, 5, 5, 2)):
        assert max(errors(name, problem(name, *shape), compiled)) < 5e-6


@pytest.mark.parametrize(
    ("named", "change"),
    [
        ("x", lambda x: x[0]),
        ("x", lambda x: x.double()),
        ("x", lambda x: x[:, :, :0]),
        ("weight", lambda weight: weight[:, :, :3]),
        ("weight", lambda weight: weight[1:, 1:]),
        ("weight", lambda weight: weight.to("meta")),
        ("bias", lambda bias: bias[1:]),
        ("bias", lambda bias: bias.tolist()),
    ],
)
def test_errors_name_the_argument(name, named, change):
    arguments = dict(zip(("x", "weight", "bias"), problem(name, 2, 6, 5, 3, 4), strict=True))
    with pytest.raises((TypeError, ValueError), match=f"^{named} "):
        getattr(ops, name)(**{**arguments, named: change(arguments[named])})
