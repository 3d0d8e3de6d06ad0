"""Generators as people write them."""

import random
import warnings
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

from gaitfast import ops
from gaitfast.ops.generator import read_generator
from tests.ops.problems import batch_norm, generator, in_float64, relative_error

pytestmark = pytest.mark.filterwarnings("error:langevin can't fuse")
up = partial(nn.ConvTranspose2d, kernel_size=4, stride=2, padding=1)


def flat_norm(width):
    norm = nn.BatchNorm1d(width).eval()
    norm.load_state_dict(batch_norm(width).state_dict())
    return norm


class Own(nn.Module):
    """A class with `forward(self, z)`, whose other keywords become attributes."""

    def __init__(self, forward, **attributes):
        super().__init__()
        self.steps = forward
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, z):
        return self.steps(self, z)


def dcgan(self, z):
    if z.is_cuda and self.ngpu > 1:
        return nn.parallel.data_parallel(self.main, z, range(self.ngpu))
    return self.main(z)


def functions(self, z):
    assert z.dim() == 2
    x = functional.leaky_relu(self.first(z[:, :, None, None]), self.slope, inplace=True)
    x = functional.dropout(x, 0.5, self.training)
    return torch.tanh(functional.conv_transpose2d(x, self.weight, stride=2, padding=1))


def with_functions():
    weight = nn.Parameter(torch.randn(7, 2, 4, 4) / 4)
    return Own(functions, first=nn.ConvTranspose2d(5, 7, 4), weight=weight, slope=0.1).eval()


def viewed(self, z):
    x = self.linear(z.view(z.size(0), -1)).relu_()
    return self.last(x.reshape(len(x), -1, 4, 4).contiguous()).sigmoid()


def linear(size, before=(), after=(), bias=True):
    """`before` and `after` make modules on either side of the reshape."""
    features = 6 * size[0] * size[1]
    return nn.Sequential(
        nn.Linear(5, features, bias),
        *(make(features) for make in before),
        nn.Unflatten(1, (6, *size)),
        *(make(6) for make in after),
        *(up(6, 9), nn.ReLU(), up(9, 2), nn.Tanh()),
    )


def relu(_):
    return nn.ReLU()


def normed():
    return generator([5, 8, 6, 1], lambda width: [batch_norm(width), nn.ReLU(True)], nn.Tanh)


FLAT, SQUARE = (5,), (5, 1, 1)
FUSED = {
    "nested": (lambda: nn.Sequential(normed()[:2], nn.Sequential(normed()[2:])), SQUARE),
    "DCGAN's class": (lambda: Own(dcgan, main=normed(), ngpu=1), SQUARE),
    "synchronised norms": (lambda: nn.SyncBatchNorm.convert_sync_batchnorm(normed()), SQUARE),
    "identities": (lambda: generator([5, 8, 1], lambda _: [nn.Identity(), nn.Dropout2d().eval()]), SQUARE),
    "functions": (with_functions, FLAT),
    "linear and view": (lambda: Own(viewed, linear=nn.Linear(5, 48), last=up(3, 1)), SQUARE),
    "linear without a bias": (lambda: linear((4, 4), [relu], bias=False), FLAT),
    "norm before the reshape": (lambda: linear((4, 4), [flat_norm, relu]), FLAT),
    "norms everywhere": (lambda: linear((7, 3), [flat_norm, relu, flat_norm], [batch_norm]), FLAT),
    "norm after the reshape": (lambda: linear((8, 8), [], [batch_norm, relu]), FLAT),
    "only linear": (lambda: nn.Sequential(nn.Linear(5, 30), nn.Sigmoid(), nn.Unflatten(1, (2, 3, 5))), FLAT),
    "from 3×2": (lambda: nn.Sequential(nn.ConvTranspose2d(5, 7, (3, 2)), batch_norm(7), up(7, 1)), SQUARE),
}


def error(modules, shape, count=3, device="cpu", run=ops.langevin):
    """Of one step without noise, against autograd through the modules themselves."""
    z, *twins = in_float64(torch.randn(count, 5), *modules)
    images = torch.stack([twin(z.requires_grad_().view(count, *shape)) for twin in twins])
    targets, mask = torch.rand(images.shape), torch.rand(images.shape[-2:]).round() + (images.shape[-1] < 4)
    energy = (mask * (images - targets).square()).sum() / 2 + z.square().sum() / 2
    settings = {"steps": 1, "step_size": 1.0, "sigma": 1.0, "noise": 0.0, "mask": mask.to(device)}
    modules = [module.to(device) for module in modules]
    moved = run(z.detach().float().to(device), modules, targets.to(device), **settings)
    return relative_error(z - moved.cpu(), torch.autograd.grad(energy, z)[0] / 2)


@pytest.mark.parametrize("kind", FUSED)
def test_is_fused_and_matches_autograd(device, kind):
    make, shape = FUSED[kind]
    assert error([make()], shape, device=device) < 2e-5
    with torch.no_grad():
        module, z = make(), torch.randn(2, 5)
        image = read_generator("g", module, z).generate(z[:, :, None, None])
        assert relative_error(image, module(z.view(2, *shape))) < 1e-5


@pytest.mark.parametrize("kind", ["DCGAN's class", "linear and view", "norms everywhere"])
def test_compiles_whole(kind):
    torch.compiler.reset()
    make, shape = FUSED[kind]
    assert error([make()], shape, run=torch.compile(ops.langevin, fullgraph=True, backend="aot_eager")) < 2e-5


@pytest.mark.parametrize("seed", range(8))
def test_linear_starts_of_random_sizes_on_several_threads(isa, seed, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1 + seed % 4)  # of our kernels only
    size, count = (draw.randint(1, 9), draw.randint(1, 9)), draw.choice([1, 2, 19, 70])
    smooth = [flat_norm, lambda _: nn.LeakyReLU(0.9), flat_norm]
    modules = [
        linear(size, [make for make in smooth if draw.random() < 0.7]) for _ in range(draw.randint(1, 3))
    ]
    for module in modules:
        module[-3] = nn.Identity()  # a gate that rounding flips would hide smaller errors
    assert error(modules, FLAT, count) < 2e-5


def test_views_may_differ_in_depth():
    shallow = nn.Sequential(nn.Linear(5, 3 * 64), nn.Unflatten(1, (3, 8, 8)), up(3, 2))
    assert error([shallow, linear((4, 4))], FLAT) < 2e-5


def test_changes_to_a_module_are_noticed():
    module = with_functions()
    assert error([module], FLAT) < 2e-5
    module.slope, module.first = 0.7, nn.ConvTranspose2d(5, 7, 4)
    assert error([module], FLAT) < 2e-5
    module.steps = lambda self, z: functions(self, z) / 2
    with pytest.warns(UserWarning, match=r"generators\[0\] \(Own"):
        assert error([module], FLAT) < 2e-5


def test_a_trace_is_verified_once():
    tensors = []
    module = Own(lambda self, z: tensors.append(torch.is_tensor(z)) or self.main(z), main=normed())
    for _ in range(3):
        ops.langevin(torch.randn(2, 5), [module], torch.rand(1, 2, 1, 16, 16), steps=2)
    assert sum(tensors) == 1 or ops.backend.prefers_reference(torch.device("cpu"), 2)


def branching(self, z):
    x = self.main[0](z)
    functional.relu(x, inplace=True)
    return self.main[1:](x)


UNFUSED = {
    "a lie": (
        lambda self, z: self.main(z) * 1.01 if torch.is_tensor(z) else self.main(z),
        "other than its trace",
    ),
    "a value used twice": (branching, r"generators\[0\].main\[1\] \(BatchNorm2d"),
    "a permutation": (lambda self, z: self.main(z[:, [4, 3, 2, 1, 0]]), "Own"),
    "mixed chains": (lambda self, z: self.main(z.view(5, -1).T[:, :, None, None]), "Own"),
    "a reshaped image": (lambda self, z: self.main(z).view(-1, 4, 8, 8), r"main\[7\] \(Tanh"),
}


@pytest.mark.parametrize("kind", UNFUSED)
def test_other_code_runs_through_autograd(kind):
    forward, named = UNFUSED[kind]
    with pytest.warns(UserWarning, match=named):
        assert error([Own(forward, main=normed())], SQUARE) < 2e-5


@pytest.mark.parametrize(
    "make",
    [
        lambda: linear((4, 4), [lambda _: nn.GELU()]),
        lambda: nn.Sequential(nn.Linear(5, 5), nn.ReLU(), linear((2, 2))),
        # On [B, d, 1, 1] this one broadcasts, and makes d times too many images.
        lambda: Own(
            lambda self, z: self.linear(z * self.gain).view(-1, 1, 4, 4),
            linear=nn.Linear(5, 16),
            gain=nn.Parameter(torch.rand(5)),
        ),
    ],
)
def test_flat_latents_work_without_fusing(make):
    with pytest.warns(UserWarning, match="can't fuse"):
        assert error([make()], FLAT) < 2e-5


def test_an_unfused_generator_works_in_compiled_code():
    torch.compiler.reset()
    module, run = linear((4, 4), [lambda _: nn.GELU()]), torch.compile(ops.langevin, backend="aot_eager")
    with pytest.warns(UserWarning, match="GELU"):
        assert error([module], FLAT, run=run) < 2e-5


def test_dropout_in_training_is_not_fused():
    with pytest.warns(UserWarning, match="Own"):
        ops.langevin(torch.randn(2, 5), [with_functions().train()], torch.rand(1, 2, 2, 8, 8), steps=1)


@pytest.mark.parametrize("before", [[], [lambda _: nn.GELU()]])
def test_a_latent_of_the_wrong_size_names_the_generator(before):
    module = nn.Sequential(*(make(5) for make in before), linear((4, 4)))
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match=r"generators\[0\].* z "):
        ops.langevin(torch.randn(2, 4), [module], torch.rand(1, 2, 2, 16, 16))
