"""Both methods' training steps in plain PyTorch: the same models and optimiser, without our kernels."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from bench.peers.langevin import Problem, run_chain, view_energies
from gaitfast import ops
from gaitfast.core.devices import autocast
from gaitfast.models.gaitnet.network import MAP_ROWS, GaitNet
from gaitfast.models.mvgsr.network import Mvgsr
from gaitfast.training.steps import Clips, Examples, gaitnet_step, make_optimizer


def _copy[Model: nn.Module](model: Model, channels_last: bool) -> Model:
    model = copy.deepcopy(model)
    for weight in model.parameters():
        if channels_last and weight.dim() == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)
    return model


def _pool_rows(maps: Tensor, frames: int, channels_last: bool) -> Tensor:
    """From [N, C, rows, columns] to [clips, rows, 4C], without changing the maps' order in memory."""
    channel, column = (3, 2) if channels_last else (1, 3)
    clips = (maps.permute(0, 2, 3, 1) if channels_last else maps).unflatten(0, (-1, frames))
    over_time = torch.cat([clips.max(1).values, clips.mean(1)], channel)
    pooled = torch.cat([over_time.max(column).values, over_time.mean(column)], min(channel, 2))
    return pooled if channels_last else pooled.mT


def _copy_gaitnet(model: GaitNet, channels_last: bool, compiled: bool) -> GaitNet:
    """The encoder runs in one piece with the pooling, so that the compiler can fuse them."""
    model, settings = _copy(model, channels_last), model.settings
    for module in model.modules():
        if isinstance(module, nn.LeakyReLU):
            module.inplace = True

    def encode(x: Tensor) -> tuple[Tensor, list[Tensor]]:
        pooled: list[Tensor] = []
        for layer in model.encoder:
            x = layer(x)
            if settings.row_size and isinstance(layer, nn.LeakyReLU) and len(pooled) < len(MAP_ROWS):
                pooled.append(_pool_rows(x, settings.clip_frames, channels_last))
        return x, pooled

    if compiled:
        torch.compiler.reset()
        encode, model.decoder = (torch.compile(part, dynamic=False) for part in (encode, model.decoder))
        if settings.row_size:
            model.rows.compile(dynamic=False)
    model.convolve = lambda frames, pool=None: encode(frames)
    model.disentangle = lambda features: features.split([settings.appearance_size, settings.pose_size], 1)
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
    """Batch norm is folded into the convolutions beforehand."""
    model = copy.deepcopy(model)
    for index, module in enumerate(model.encoder):
        if isinstance(module, nn.BatchNorm2d):
            model.encoder[index - 1] = nn.utils.fuse_conv_bn_eval(model.encoder[index - 1], module)
            model.encoder[index] = nn.Identity()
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
