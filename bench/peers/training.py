"""Both methods' training steps in plain PyTorch: the same models and optimiser, without our kernels."""

import copy
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn

from bench.peers.langevin import Problem, run_chain, view_energies
from gaitfast import ops
from gaitfast.core.devices import autocast
from gaitfast.models.gaitnet.network import GaitNet
from gaitfast.models.mvgsr.network import Mvgsr
from gaitfast.training.steps import Clips, Examples, gaitnet_step, make_optimizer

Model = TypeVar("Model", bound=nn.Module)


def _copy(model: Model, channels_last: bool) -> Model:
    model = copy.deepcopy(model)
    for weight in model.parameters():
        if channels_last and weight.dim() == 4:
            weight.data = weight.data.contiguous(memory_format=torch.channels_last)
    return model


def _copy_gaitnet(model: GaitNet, channels_last: bool, compiled: bool) -> GaitNet:
    """For the paper's recipe, which needs none of the inner maps, so that the encoder runs in one piece."""
    model = _copy(model, channels_last)
    sizes = [model.settings.appearance_size, model.settings.pose_size]
    model.maps = lambda frames: [model.encoder(frames)]
    model.disentangle = lambda features: features.split(sizes, 1)
    if compiled:
        torch.compiler.reset()
        model.encoder, model.decoder = (
            torch.compile(part, dynamic=False) for part in (model.encoder, model.decoder)
        )
    return model


def gaitnet_training(
    model: GaitNet, batch: Clips, *, channels_last: bool, compiled: bool
) -> Callable[[], object]:
    model = _copy_gaitnet(model, channels_last, compiled)
    optimizer = make_optimizer(model)
    return ops.use_backend("reference")(lambda: gaitnet_step(model, optimizer, batch))


@torch.no_grad()
def recognise(model: GaitNet, clips: Tensor) -> Tensor:
    """The gait features of clips [B, T, C, 64, columns]."""
    _, pose = model.encode(clips.flatten(0, 1))
    return model.gait_feature(pose.unflatten(0, clips.shape[:2]))


def gaitnet_inference(
    model: GaitNet, clips: Tensor, *, channels_last: bool, compiled: bool
) -> Callable[[], Tensor]:
    """Batch norm is folded into the convolutions beforehand, and the activations work in place."""
    model = copy.deepcopy(model)
    for index, module in enumerate(model.encoder):
        if isinstance(module, nn.BatchNorm2d):
            model.encoder[index - 1] = nn.utils.fuse_conv_bn_eval(model.encoder[index - 1], module)
            model.encoder[index] = nn.Identity()
            model.encoder[index + 1].inplace = True
    model = _copy_gaitnet(model, channels_last, compiled)
    return ops.use_backend("reference")(lambda: recognise(model, clips))


def mvgsr_training(
    model: Mvgsr, batch: Examples, chains: Tensor, *, channels_last: bool, compiled: bool
) -> Callable[..., None]:
    """For a batch in which no view is missing."""
    model, chains = _copy(model, channels_last), chains.clone()
    settings, optimizer, energy = model.settings, make_optimizer(model), view_energies(compiled)
    frozen = copy.deepcopy(model.generators).requires_grad_(False).to(getattr(torch, settings.precision))

    def run(steps: int = settings.langevin_steps) -> None:
        frozen.load_state_dict(model.generators.state_dict(), assign=settings.precision == "float32")
        targets = model.targets(batch.images)
        with autocast(chains.device, settings.precision):
            z = run_chain(Problem(chains[batch.ids], list(frozen), targets), steps, energy)
            loss = sum(
                energy(generator, z, target)
                for generator, target in zip(model.generators, targets, strict=True)
            )
        optimizer.zero_grad()
        (loss / len(z)).backward()
        optimizer.step()
        chains[batch.ids] = z

    return run
