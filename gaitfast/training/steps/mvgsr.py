"""MvGSR's training step."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gaitfast import ops
from gaitfast.core import distributed
from gaitfast.core.devices import autocast
from gaitfast.models.mvgsr import Mvgsr
from gaitfast.training.steps.chains import read_chains, write_chains
from gaitfast.training.steps.descent import descend


class Examples(NamedTuple):
    """An MvGSR batch of N examples, with the images of this rank's share of them, B."""

    ids: Tensor  # int64 [N], all different: the persistent chains
    images: Tensor  # float32 [V, B, C, 64, 64]
    weights: Tensor  # float32 [V, B] or [V, B, 1, 64, 64]: 0 for a missing view or a hidden pixel


def mvgsr_step(
    replica: Mvgsr | DistributedDataParallel,
    optimizer: torch.optim.Optimizer,
    batch: Examples,
    chains: Tensor,
    step: int,
    step_limit: float = math.inf,
) -> dict[str, Tensor]:
    """One iteration of alternating back-propagation. `chains` is this rank's shard, advanced in place."""
    model: Mvgsr = distributed.unwrap(replica)
    settings, share = model.settings, distributed.share(len(batch.ids))
    weights = batch.weights[:, :, None, None, None] if batch.weights.dim() == 2 else batch.weights
    with autocast(chains.device, settings.precision):
        if settings.faces:
            model.refresh_statistics(settings.seed + step)
        z = ops.langevin(  # the inferential step, eq. 5
            read_chains(chains, batch.ids)[share],
            model.generators,
            model.targets(batch.images),
            steps=settings.langevin_steps,
            step_size=min(settings.step_size, step_limit),
            sigma=settings.sigma,
            mask=weights,
            seed=settings.seed,
            chain_ids=batch.ids[share],
            first_step=step * settings.langevin_steps,
        )
        loss = replica(z, batch.images, weights) * distributed.size() / len(batch.ids)  # ranks are averaged
    descend(optimizer, loss)  # the learning step, eq. 6
    z = write_chains(chains, batch.ids, z)
    return {"reconstruction": loss.detach(), "latent": z.square().mean()}
