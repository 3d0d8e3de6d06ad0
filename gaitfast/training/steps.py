"""One training step of each method. Neither waits for the device: losses come back as tensors."""

import math
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from gaitfast import ops
from gaitfast.devices import autocast
from gaitfast.models.gaitnet import GaitNet
from gaitfast.models.mvgsr import Mvgsr
from gaitfast.training.virtual import reshape_bodies


class Clips(NamedTuple):
    """A GaitNet batch, as `GaitNet.forward` describes it."""

    frames: Tensor  # uint8 [B, T, C, 64, columns]
    labels: Tensor  # int64 [B]
    t1: Tensor  # int64 [K]
    t2: Tensor  # int64 [K]
    physiques: Tensor | None = None  # float32 [B, 3, 64], where some clips stand for virtual subjects


class Examples(NamedTuple):
    """An MvGSR batch."""

    ids: Tensor  # int64 [B], all different: rows of the persistent chains
    geis: Tensor  # float32 [V, B, 1, 64, 64]
    present: Tensor  # float32 [V, B], 0 for a missing view


def make_optimizer(model: GaitNet | Mvgsr) -> torch.optim.Adam:
    """Each parameter group's `boost` is its share of the scheduled learning rate."""
    boosts = dict.fromkeys(model.parameters(), 1.0)
    if isinstance(model, GaitNet):
        boosts |= dict.fromkeys(model.identity.classifier.parameters(), model.settings.classifier_boost)
    groups = [
        {"params": list(group), "boost": boost, "lr": boost * model.settings.learning_rate}
        for boost, group in groupby(boosts, boosts.__getitem__)
    ]
    return torch.optim.Adam(groups, fused=True)


def gaitnet_step(model: GaitNet, optimizer: torch.optim.Optimizer, batch: Clips) -> dict[str, Tensor]:
    """Trains the encoder, the decoder and the LSTM jointly on eq. 10."""
    clips = batch.frames.float().div_(255)
    if batch.physiques is not None:
        clips = reshape_bodies(clips.flatten(1, 2), batch.physiques).view_as(clips)
    with autocast(clips.device, model.settings.precision):
        losses = model(clips, batch.labels, batch.t1, batch.t2)
    _descend(optimizer, torch.stack(list(losses.values())).sum())
    return {name: loss.detach() for name, loss in losses.items()}


def mvgsr_step(
    model: Mvgsr,
    optimizer: torch.optim.Optimizer,
    batch: Examples,
    chains: Tensor,
    step: int,
    step_limit: float = math.inf,
) -> dict[str, Tensor]:
    """One iteration of alternating back-propagation. `chains` is [examples, d] and is advanced in place."""
    settings = model.settings
    with autocast(chains.device, settings.precision):
        z = ops.langevin(  # the inferential step, eq. 5
            chains[batch.ids],
            model.generators,
            model.targets(batch.geis),
            steps=settings.langevin_steps,
            step_size=min(settings.step_size, step_limit),
            sigma=settings.sigma,
            mask=batch.present[:, :, None, None, None],
            seed=settings.seed,
            chain_ids=batch.ids,
            first_step=step * settings.langevin_steps,
        )
        loss = model(z, batch.geis, batch.present)
    _descend(optimizer, loss)  # the learning step, eq. 6
    chains.index_copy_(0, batch.ids, z)
    return {"reconstruction": loss.detach(), "latent": z.square().mean()}


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
