import copy

import pytest
import torch
from torch import nn

from gaitfast import ops
from gaitfast.models.layers import run_layers
from gaitfast.ops.backend import INSTRUCTION_SETS
from tests.ops.problems import batch_norm, generator, in_float64, relative_error


def autoencoder():
    return nn.Sequential(
        *(nn.Conv2d(3, 20, 4, 2, 1, bias=False), batch_norm(20), nn.LeakyReLU(0.2)),
        *(nn.Conv2d(20, 33, 4, 2, 1, bias=False), batch_norm(33), nn.ReLU()),
        *(
            nn.Flatten(),
            nn.Linear(33 * 6, 7 * 6),
            nn.Unflatten(1, (7, 3, 2)),
            batch_norm(7),
            nn.LeakyReLU(-0.5),
        ),
        *(nn.ConvTranspose2d(7, 9, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(9, 1, 4, 2, 1), nn.Sigmoid()),
    )


def unfused():
    return nn.Sequential(
        *(
            nn.Conv2d(3, 6, 4, 2, 1, padding_mode="reflect"),
            nn.Tanh(),
            nn.BatchNorm2d(6, momentum=None),
            nn.ReLU(),
        ),
        *(nn.Conv2d(6, 6, 4, 2, 1, groups=2, bias=False), nn.BatchNorm2d(6, affine=False), nn.ReLU()),
        *(
            nn.ConvTranspose2d(6, 5, 4, 2, 1, 1, bias=False),
            nn.BatchNorm2d(5, track_running_stats=False),
            nn.ReLU(),
        ),
        nn.utils.parametrizations.weight_norm(nn.ConvTranspose2d(5, 2, 4, 2, 1)),
    )


STACKS = {
    "autoencoder": (autoencoder, (30, 3, 12, 8)),
    "generator": (lambda: generator([11, 24, 10, 3]), (4, 11, 1, 1)),
    "nested": (lambda: nn.Sequential(autoencoder()[:4], nn.Sequential(autoencoder()[4:])), (30, 3, 12, 8)),
    "unfused": (unfused, (4, 3, 12, 8)),
}


def outcome(run, layers, x):
    """The output, every gradient and every running statistic."""
    x = x.clone().requires_grad_()
    output = run(layers, x)
    gradients = torch.autograd.grad(output.square().sum(), [x, *layers.parameters()])
    return output, *gradients, *layers.buffers()


def worst_error(layers, x, run=run_layers):
    expected = outcome(nn.Sequential.forward, *in_float64(layers, x))
    return max(map(relative_error, outcome(run, layers, x), expected))


@pytest.mark.parametrize("backend", [*INSTRUCTION_SETS, "reference"])
@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("training", [True, False])
def test_matches_the_modules_in_float64(backend, stack, training):
    make, shape = STACKS[stack]
    with ops.use_backend(backend):
        assert worst_error(make().train(training), torch.randn(shape)) < 2e-5


@pytest.mark.parametrize("backend", INSTRUCTION_SETS)
@pytest.mark.parametrize("training", [True, False])
def test_matches_the_modules_without_gradients(backend, training):
    biased = [nn.Conv2d(1, 3, 4, 2, 1), batch_norm(3), nn.ReLU()]
    layers, x = nn.Sequential(*biased, *autoencoder()).train(training), torch.randn(9, 1, 25, 17)
    expected = nn.Sequential.forward(*in_float64(layers, x))
    with ops.use_backend(backend), torch.inference_mode():
        assert relative_error(run_layers(layers, x), expected) < 5e-6


@pytest.mark.parametrize("backend", INSTRUCTION_SETS)
@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 300, 7), (530, 270, 70), (0, 4, 5)], ids=str)
def test_linear_layers(backend, sizes, threads):
    threads(3)
    with ops.use_backend(backend):
        assert worst_error(nn.Sequential(nn.Linear(*sizes[1:])), torch.randn(sizes[:2])) < 2e-6


def test_statistics_survive_a_large_mean(threads):
    threads(3)
    layers = nn.Sequential(nn.BatchNorm2d(5, momentum=1.0), nn.ReLU())
    x = torch.randn(9, 5, 20, 20) + 1e4
    run_layers(layers, x)
    assert relative_error(layers[0].running_var, x.double().var((0, 2, 3))) < 1e-6


def test_fuses_across_nested_sequentials_and_synchronised_norms_in_eval_mode():
    norm = nn.SyncBatchNorm.convert_sync_batchnorm(batch_norm(5))
    layers = nn.Sequential(nn.Sequential(nn.Conv2d(3, 5, 4, 2, 1), norm), nn.ReLU()).eval()
    x = torch.randn(2, 3, 6, 4)
    with ops.use_backend(INSTRUCTION_SETS[-1]), torch.no_grad(), torch.profiler.profile() as profile:
        found = run_layers(layers, x)
    assert "gaitfast::conv_down_activate" in {event.name for event in profile.events()}
    assert relative_error(found, layers(x)) < 5e-6


def test_hooks_still_run():
    layers, seen = autoencoder(), []
    for module in layers:
        module.register_forward_hook(lambda module, *_: seen.append(module))
    run_layers(layers, torch.randn(2, 3, 12, 8))
    assert seen == list(layers)


def test_refuses_what_batch_norm_refuses():
    layers = nn.Sequential(nn.BatchNorm2d(5), nn.ReLU())
    with pytest.raises(ValueError, match="more than 1 value"):
        run_layers(layers, torch.randn(1, 5, 1, 1))
    with pytest.raises(RuntimeError, match="running_mean"):
        run_layers(layers, torch.randn(2, 6, 3, 3))


def test_bfloat16_error_is_within_twice_pytorchs():
    layers, x = autoencoder().train(), torch.randn(30, 3, 12, 8)
    with torch.autocast("cpu", torch.bfloat16):
        assert worst_error(copy.deepcopy(layers), x) < 2 * worst_error(layers, x, nn.Sequential.forward)


def test_compiles_whole():
    compiled = torch.compile(run_layers, fullgraph=True, backend="aot_eager")
    assert worst_error(autoencoder().train(), torch.randn(30, 3, 12, 8), compiled) < 2e-5


def test_compiles_whole_for_inference():
    layers, x = autoencoder().eval(), torch.randn(5, 3, 12, 8)
    with torch.no_grad():
        compiled = torch.compile(run_layers, fullgraph=True, backend="aot_eager")
        assert relative_error(compiled(layers, x), layers(x)) < 5e-6


def test_opcheck():
    x, vectors = torch.randn(2, 5, 3, 4), torch.randn(3, 5)
    left, right = torch.randn(3, 5, requires_grad=True), torch.randn(4, 5).T.requires_grad_()
    torch.library.opcheck(torch.ops.gaitfast.matmul, (left, right, torch.float32))
    fused = (x, torch.randn(5, 5, 4, 4), *vectors[:2], 0.2, torch.float32)
    torch.library.opcheck(torch.ops.gaitfast.conv_down_activate, fused)
    torch.library.opcheck(torch.ops.gaitfast.channel_moments, (x,))
    torch.library.opcheck(torch.ops.gaitfast.norm_activate, (x, 0.2, False, *vectors, torch.rand(5), 1e-5))
    torch.library.opcheck(torch.ops.gaitfast.norm_activate_backward, (x + 1, x, 0.2, True, torch.rand(4, 5)))
