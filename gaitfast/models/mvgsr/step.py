"""MvGSR's training step, and its persistent chains.

Of R ranks, rank r keeps chains r, r + R, r + 2R… A batch's work is split evenly whoever keeps its chains, so
its few latents travel to every rank and back. Every rank must make the same calls.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gaitfast import ops
from gaitfast.core import distributed
from gaitfast.core.devices import autocast
from gaitfast.models.mvgsr.network import Mvgsr
from gaitfast.models.trainer import descend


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


def shard_of(chains: Tensor) -> Tensor:
    """This rank's rows of all the chains, in memory of their own."""
    return chains[distributed.rank() :: distributed.size()].clone(memory_format=torch.contiguous_format)


def join_shards(shard: Tensor) -> Tensor:
    """All the chains, in order, on the host."""
    shards = distributed.gather(shard.cpu())
    chains = shards[0].new_empty(sum(map(len, shards)), shard.shape[1])
    for rank, rows in enumerate(shards):
        chains[rank :: len(shards)] = rows
    return chains


def read_chains(shard: Tensor, ids: Tensor) -> Tensor:
    if distributed.size() == 1:  # picking out the kept ids would wait for a GPU
        return shard[ids]
    z, kept = shard.new_zeros(len(ids), shard.shape[1]), _kept(ids)
    z[kept] = shard[ids[kept] // distributed.size()]
    return _add_across_ranks(z)


def write_chains(shard: Tensor, ids: Tensor, share: Tensor) -> Tensor:
    """Takes the new latents of this rank's share of the ids, and returns those of all the ids."""
    if distributed.size() == 1:
        shard.index_copy_(0, ids, share)
        return share
    z, kept = shard.new_zeros(len(ids), shard.shape[1]), _kept(ids)
    z[distributed.share(len(ids))] = share
    z = _add_across_ranks(z)
    shard[ids[kept] // distributed.size()] = z[kept]
    return z


def _add_across_ranks(part: Tensor) -> Tensor:
    return distributed.gather_rows(part[None]).sum(0)


def _kept(ids: Tensor) -> Tensor:
    return ids % distributed.size() == distributed.rank()
