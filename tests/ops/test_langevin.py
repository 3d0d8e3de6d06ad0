"""What holds on every back end."""

import warnings

import pytest
import torch
from torch import nn

from gaitfast import ops
from gaitfast.ops import reference
from gaitfast.ops.generator import flatten, read_generator
from gaitfast.ops.reference.langevin import normal, philox
from tests.ops.problems import batch_norm, chains, generator, in_float64, relative_error


def movement_error(z, generators, targets, mask=None, run=ops.langevin, **settings):
    """Of the distance moved, which z itself would swamp."""
    moved = run(z, generators, targets, mask=mask, **settings)
    *problem, mask = in_float64(z, generators, targets, mask)
    return relative_error(
        moved.cpu().double() - problem[0], reference.langevin(*problem, mask=mask, **settings) - problem[0]
    )


GENERATORS = {
    "paper's form": lambda: [generator([10, 32, 16, 1]) for _ in range(2)],
    "odd widths": lambda: [generator([7, 19, 5, 3, 3], last=nn.Tanh) for _ in range(3)],
    "wide": lambda: [generator([37, 130, 70, 2])],
    "one layer": lambda: [generator([5, 3]) for _ in range(2)],
    "many channels": lambda: [generator([4, 9, 21], last=None, bias=False)],
    "no activations": lambda: [generator([6, 8, 8, 1], lambda width: [], None)],
    "norm first": lambda: [generator([6, 12, 9, 1], lambda width: [batch_norm(width), nn.LeakyReLU(0.2)])],
    "norm last": lambda: [generator([6, 12, 9, 3], lambda width: [nn.ReLU(), batch_norm(width)], nn.Tanh)],
    "unlike views": lambda: [
        generator([6, 12, 40, 1], lambda width: [batch_norm(width), nn.LeakyReLU(-0.5), batch_norm(width)]),
        generator([6, 33, 4, 1], last=nn.Tanh, bias=False),
        generator([6, 3, 3, 1], lambda width: [batch_norm(width)], None),
    ],
}


@pytest.mark.parametrize("kind", GENERATORS)
@pytest.mark.parametrize("count", [1, 5])
def test_matches_float64(device, kind, count):
    problem = chains(GENERATORS[kind](), count, device)
    assert movement_error(*problem, steps=2, step_size=0.05, noise=0.0, seed=1) < 2e-5


def test_many_chains_match_float64(device):
    problem = chains([generator([6, 32, 20, 1]) for _ in range(2)], 27, device)
    assert movement_error(*problem, steps=1, noise=0.0, seed=1) < 2e-5


@pytest.mark.parametrize("seed", [0, 12345, 2**63 - 1, -7])
def test_noise_is_the_same_on_every_back_end(device, seed):
    z, generators, targets = chains([generator([21, 1])], 4, device)
    ids = torch.tensor([0, 3, 2**40 + 1, -1])
    first = 2**32 - 1
    settings = {"step_size": 1.0, "seed": seed, "chain_ids": ids, "first_step": first, "steps": 2}
    moved = ops.langevin(z * 0, generators, targets, mask=torch.zeros((), device=device), **settings)
    draws = normal(torch.tensor(seed), ids, torch.tensor([first, first + 1]), 21, torch.float64)
    torch.testing.assert_close(moved.cpu().double(), draws[0] / 2 + draws[1], atol=1e-5, rtol=0)


def test_philox_gives_the_published_answers():
    ones = torch.tensor(0xFFFFFFFF)
    assert [int(word) for word in philox([ones] * 4, [ones] * 2)] == [
        0x408F276D,
        0x41C83B0E,
        0xA20BC7C6,
        0x6D5451FD,
    ]


def test_linear_generator_gives_the_closed_form_posterior(device):
    if device.type == "cpu" and ops.backend.select(device) == "triton":
        pytest.skip("too slow for the interpreter, whose steps and noise are checked above")
    module, count, sigma = generator([3, 1], last=None), 8000, 2.0
    target = torch.randn(1, 1, 1, 4, 4) * 2
    matrix, offset = module[0].weight.detach().double().flatten(1).T, module[0].bias.detach().double()
    covariance = torch.linalg.inv(torch.eye(3) + matrix.T @ matrix / sigma**2)
    mean = covariance @ matrix.T @ (target.flatten() - offset) / sigma**2
    z, targets = torch.zeros(count, 3, device=device), target.to(device).expand(1, count, 1, 4, 4)
    samples = ops.langevin(z, [module.to(device)], targets, steps=600, step_size=0.12, sigma=sigma, seed=3)
    # Four standard errors, which also covers the bias of a finite step.
    tolerance = 4 * (2 / count) ** 0.5 * covariance.max().item() ** 0.5
    torch.testing.assert_close(samples.cpu().double().mean(0), mean, atol=tolerance, rtol=0)
    torch.testing.assert_close(samples.cpu().double().T.cov(), covariance, atol=tolerance, rtol=0)


@pytest.mark.parametrize("shape", [(2, 3, 1, 1, 1), (8, 8), (2, 3, 3, 8, 8), (3, 1, 1, 8)])
def test_mask_weights_residuals_and_hides_nan(device, shape):
    z, generators, targets = chains([generator([5, 8, 3]) for _ in range(2)], 3, device)
    mask = (torch.rand(shape) * 2 * (torch.rand(shape) > 0.4)).to(device)
    targets = targets.masked_fill(mask == 0, torch.nan)
    assert movement_error(z, generators, targets, mask, steps=2, seed=1) < 2e-5
    assert movement_error(z, generators, targets, mask > 0, steps=1, seed=1) < 2e-5


def test_nan_stays_in_its_own_chain(device):
    z, generators, targets = chains([generator([5, 8, 8, 1])], 3, device)
    targets[0, 1, 0, 3, 3] = torch.nan
    assert ops.langevin(z, generators, targets, steps=2).isnan().all(1).tolist() == [False, True, False]


def test_takes_any_strides_and_changes_no_input(device):
    z, generators, targets = chains([generator([5, 8, 3])], 4, device)
    generators[0].to(memory_format=torch.channels_last)
    z, targets = z.T.contiguous().T, targets.transpose(1, 4).contiguous().transpose(1, 4)
    before = z.clone()
    assert movement_error(z, generators, targets, steps=2, seed=2, chain_ids=torch.arange(8)[::2]) < 2e-5
    assert torch.equal(z, before)


def test_a_chain_can_be_continued_and_split_from_its_batch(device):
    z, generators, targets = chains([generator([5, 8, 1])], 4, device)
    whole = ops.langevin(z, generators, targets, steps=3, seed=9)
    settings = {"seed": 9, "chain_ids": torch.tensor([2, 3])}
    part = ops.langevin(z[2:], generators, targets[:, 2:], steps=1, **settings)
    part = ops.langevin(part, generators, targets[:, 2:], steps=2, first_step=1, **settings)
    assert relative_error(part, whole[2:]) < 1e-6


def test_uses_the_weights_and_settings_of_the_moment(device):
    z, generators, targets = chains([generator([5, 8, 1])], 2, device)
    for call in range(3):
        assert (
            movement_error(
                z, generators, targets, steps=2, seed=call, sigma=0.3 + call, step_size=0.1 / (1 + call)
            )
            < 2e-5
        )
        generators[0][0].weight.data.mul_(-1.5)
        generators[0][2].bias.data = generators[0][2].bias.data + 1


def test_without_a_seed_follows_torchs_generator(device):
    problem = chains([generator([5, 1])], 2, device)
    torch.manual_seed(1)
    first, second = ops.langevin(*problem, steps=1), ops.langevin(*problem, steps=1)
    torch.manual_seed(1)
    assert torch.equal(ops.langevin(*problem, steps=1), first)
    assert not torch.equal(first, second)


def test_no_steps_or_no_chains(device):
    z, generators, targets = chains([generator([5, 1])], 2, device)
    assert torch.equal(ops.langevin(z, generators, targets, steps=0), z)
    assert ops.langevin(z[:0], generators, targets[:, :0]).shape == (0, 5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_error_is_within_twice_pytorchs(device, dtype):
    problem = chains([generator([16, 64, 32, 1], lambda width: [nn.LeakyReLU(0.8)])], 8, device)

    def under_autocast(run):
        return movement_error(
            *problem, run=torch.autocast(device.type, dtype)(run), steps=1, noise=0.0, seed=0
        )

    assert under_autocast(ops.langevin) < 2 * under_autocast(reference.langevin)


def test_opcheck(device):
    z, generators, targets = chains([generator([5, 8, 1])], 2, device)
    with torch.no_grad():
        layers = flatten([read_generator("generator", generators[0].requires_grad_(False), z)])
    rest = (
        None,
        torch.arange(2, device=device),
        torch.tensor(1, device=device),
        0,
        1,
        0.1,
        0.3,
        1.0,
        torch.float32,
    )
    torch.library.opcheck(torch.ops.gaitfast.langevin.default, (*layers, z, targets, *rest))


def test_compiles_whole_and_keeps_two_calls_apart(device):
    torch.compiler.reset()
    z, generators, targets = chains(
        [generator([5, 8, 1], lambda width: [batch_norm(width), nn.ReLU()])], 2, device
    )

    def run(z, first_step):
        seeded = ops.langevin(z, generators, targets, steps=1, seed=4, first_step=first_step)
        return (
            seeded,
            ops.langevin(z, generators, targets, steps=1),
            ops.langevin(z, generators, targets, steps=1),
        )

    compiled = torch.compile(run, fullgraph=True, backend="aot_eager")
    for first_step in range(2, 5):
        seeded, first, second = compiled(z, first_step)
        torch.testing.assert_close(seeded, run(z, first_step)[0])
        assert not torch.equal(first, second)


def with_hook(module):
    module[1].register_forward_hook(lambda module, inputs, output: output * 2)
    return module


def with_spectral_norm(module):
    nn.utils.parametrizations.spectral_norm(module[2])
    return module.eval()


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: generator([5, 8, 1], lambda width: [nn.GELU()]), r"\[1\] \(GELU"),
        (lambda: generator([5, 8, 1], last=nn.ReLU), r"\[3\] \(ReLU"),
        (lambda: with_hook(generator([5, 8, 1])), r"\[1\] \(ReLU"),
        (lambda: with_spectral_norm(generator([5, 8, 1])), r"\[2\] \(Parametrized"),
    ],
)
def test_other_layers_run_through_autograd_with_one_warning(make, named):
    problem = chains([make(), make()], 2)
    with pytest.warns(UserWarning, match=named) as caught:
        assert movement_error(*problem, steps=2, seed=1) < 2e-5
    assert len(caught) == 1
    assert all(parameter.grad is None for parameter in problem[1][0].parameters())
    with torch.inference_mode(), warnings.catch_warnings(action="ignore"):
        assert (
            ops.langevin(problem[0].clone(), problem[1], problem[2].clone(), mask=torch.ones(1))
            .isfinite()
            .all()
        )


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"z": torch.zeros(2, 4)}, "z has 4"),
        ({"z": torch.zeros(2, 5, 1)}, "z must"),
        ({"z": torch.zeros(2, 5).double()}, "z must"),
        ({"targets": torch.zeros(2, 2, 1, 8, 8)}, "targets"),
        ({"targets": torch.zeros(1, 2, 1, 16, 16)}, "targets"),
        ({"targets": torch.zeros(1, 2, 1, 8, 8, dtype=torch.uint8)}, "targets"),
        ({"mask": torch.zeros(3, 8)}, "mask"),
        ({"chain_ids": torch.zeros(2)}, "chain_ids"),
        ({"chain_ids": torch.arange(3)}, "chain_ids"),
        ({"steps": -1}, "steps"),
        ({"steps": 1.5}, "steps"),
        ({"sigma": 0.0}, "sigma"),
        ({"step_size": float("nan")}, "step_size"),
        ({"seed": 2**64}, "seed"),
        ({"generators": []}, "generators"),
        ({"generators": generator([5, 8, 1])}, "generators"),
        ({"generators": [generator([5, 8, 1]).double()]}, r"generators\[0\]\[0\].weight"),
        ({"generators": [generator([5, 8, 1], lambda width: [nn.BatchNorm2d(width)])]}, "batch statistics"),
    ],
)
def test_errors_name_the_argument(change, named):
    arguments = dict(zip(("z", "generators", "targets"), chains([generator([5, 8, 1])], 2), strict=True))
    with pytest.raises((TypeError, ValueError), match=named):
        ops.langevin(**{**arguments, **change})
