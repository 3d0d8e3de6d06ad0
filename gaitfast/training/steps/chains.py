"""MvGSR's persistent chains, sharded across ranks: of R ranks, rank r keeps chains r, r + R, r + 2R…

A batch's work is split evenly whoever keeps its chains, so its few latents travel to every rank and back.
Every rank must make the same calls.
"""

import torch
from torch import Tensor

from gaitfast.core import distributed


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
