"""GaitNet's training step."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gaitfast.core.devices import autocast
from gaitfast.core.distributed import unwrap
from gaitfast.models.gaitnet import GaitNet
from gaitfast.training.steps.descent import descend
from gaitfast.training.virtual import reshape_bodies


class Clips(NamedTuple):
    """A GaitNet batch, as `GaitNet.forward` describes it."""

    frames: Tensor  # uint8 [B, T, C, 64, columns]
    labels: Tensor  # int64 [B]
    t1: Tensor  # int64 [K]
    t2: Tensor  # int64 [K]
    physiques: Tensor | None = None  # float32 [B, 3, 64], where some clips stand for virtual subjects


def gaitnet_step(
    model: GaitNet | DistributedDataParallel, optimizer: torch.optim.Optimizer, batch: Clips
) -> dict[str, Tensor]:
    """Trains the encoder, the decoder and the LSTM jointly on eq. 10."""
    clips = batch.frames.float().div_(255)
    if batch.physiques is not None:
        clips = reshape_bodies(clips.flatten(1, 2), batch.physiques).view_as(clips)
    with autocast(clips.device, unwrap(model).settings.precision):
        losses = model(clips, batch.labels, batch.t1, batch.t2)
    descend(optimizer, torch.stack(list(losses.values())).sum())
    return {name: loss.detach() for name, loss in losses.items()}
