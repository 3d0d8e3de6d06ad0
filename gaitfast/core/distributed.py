"""Several processes under `torchrun`. Without it there is one rank, and nothing here communicates.

Every rank must call the functions that communicate, in the same order.
"""

import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gaitfast.errors import GaitfastError

LAUNCH_VARIABLES = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}

_alone = ContextVar("alone", default=False)
_meetings = itertools.count()


class _Relayed(GaitfastError):
    """Another rank's failure."""


@contextmanager
def joined(device: torch.device, timeout: timedelta = timedelta(minutes=30)) -> Iterator[torch.device]:
    """Joins the ranks that `torchrun` started, unless that is done, and yields this rank's device.

    Within the block only rank 0 logs notes. `timeout` is the longest that a rank waits for the others.
    """
    if not _has_group() and os.environ.keys() >= LAUNCH_VARIABLES and int(os.environ["WORLD_SIZE"]) > 1:
        device = _own_device(device)
        with _process_group(device, timeout), _quiet_unless_first():
            yield device
    else:
        with _quiet_unless_first():
            yield device


def rank() -> int:
    return dist.get_rank() if _has_group() and not _alone.get() else 0


def size() -> int:
    return dist.get_world_size() if _has_group() and not _alone.get() else 1


def share(count: int) -> slice:
    """This rank's part of `count` things. The parts follow one another in the order of the ranks."""
    return slice(count * rank() // size(), count * (rank() + 1) // size())


def gather[T](value: T) -> list[T]:
    """Every rank's value, in the order of the ranks. Tensors in it should be on the host."""
    if size() == 1:
        return [value]
    values: list[Any] = [None] * size()
    dist.all_gather_object(values, value)
    return values


def highest(value: int) -> int:
    """The highest of the ranks' values. Cheap enough for every step."""
    if size() == 1:
        return value
    # A group that the caller made may have no back end for the host.
    tensor = torch.tensor(value, device="cpu" if "cpu:" in dist.get_backend_config() else "cuda")
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return int(tensor)


@contextmanager
def together() -> Iterator[None]:
    """A block that fails on every rank if it fails on one. Nothing in it may communicate."""
    try:
        yield
    except Exception as error:
        highest(1)
        gather(_describe(error))
        raise
    if highest(0):
        raise _Relayed(next(filter(None, gather(""))))


def on_first[T](work: Callable[[], T]) -> T:
    """Rank 0 does the work, as if it were the only rank. Every rank gets its result, or its failure."""
    results: list[Any] = [None]
    with together():
        if rank() == 0:
            token = _alone.set(True)
            try:
                results = [work()]
            finally:
                _alone.reset(token)
    if size() > 1:
        dist.broadcast_object_list(results)
    return results[0]


class _GatherRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        parts = [torch.empty_like(rows, memory_format=torch.contiguous_format) for _ in range(size())]
        dist.all_gather(parts, rows.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad[share(len(grad))] * size()  # DistributedDataParallel divides by the ranks again


def gather_rows(rows: Tensor) -> Tensor:
    """Every rank's rows, equally many from each, for a loss that all ranks compute alike."""
    return rows if size() == 1 else _GatherRows.apply(rows)


def replicate[Module: torch.nn.Module](
    model: Module, shares_batch_norm: bool
) -> Module | DistributedDataParallel:
    """The model with its gradients averaged over the ranks. On GPUs, its batch norms may span them too."""
    if size() == 1:
        return model
    if shares_batch_norm and not next(model.parameters()).is_cpu:
        torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)  # in place, and with the same state_dict
    replica = DistributedDataParallel(model)
    replica.broadcast_buffers = False  # MvGSR's are megabytes, and don't change in a step
    # Attributes are freed in order, and this one must outlast the reducer. If the reducer frees the group, it
    # holds the GIL while it waits for gloo's threads, and one of them may be waiting for the GIL.
    replica.__dict__["group_to_free_last"] = replica.process_group
    return replica


def unwrap[Module: torch.nn.Module](model: Module | DistributedDataParallel) -> Module:
    return cast(Module, model.module if isinstance(model, DistributedDataParallel) else model)


def _has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _own_device(device: torch.device) -> torch.device:
    if device.type != "cuda":
        return device
    ranks, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", "1")), torch.cuda.device_count()
    if ranks > 1 and device.index is not None:
        raise GaitfastError(f"{ranks} ranks can't share {device}. With the device cuda each takes its own.")
    if ranks > gpus:
        raise GaitfastError(
            f"Each rank needs its own GPU, but this machine has {gpus} for {ranks} ranks. "
            "Lower --nproc-per-node, or choose the device cpu."
        )
    index = int(os.environ.get("LOCAL_RANK", "0")) if device.index is None else device.index
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


@functools.cache
def _rendezvous() -> tuple["dist.Store", int, int]:
    return next(dist.rendezvous("env://"))


@contextmanager
def _process_group(device: torch.device, timeout: timedelta) -> Iterator[None]:
    shared, own_rank, ranks = _rendezvous()
    # The store outlives groups and restarts, and a new group must not read an old one's addresses.
    restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store = dist.PrefixStore(f"gaitfast/{restart}/{next(_meetings)}", shared)
    store.set_timeout(timeout)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=own_rank, world_size=ranks, timeout=timeout)
    try:
        yield
    except BaseException as error:
        cause = _first_failure(store, error)
        if device.type != "cuda":  # NCCL would wait for the ranks that are still at work
            dist.destroy_process_group()
        if cause:
            raise _Relayed(cause) from error
        raise
    dist.destroy_process_group()


def _first_failure(store: "dist.Store", error: BaseException) -> str | None:
    """Posts this rank's failure, and returns another rank's if that caused it, by closing the connection."""
    if not isinstance(error, _Relayed):
        own = _describe(error)
        with suppress(dist.DistError):  # the store may have gone with the rank that failed
            first = store.compare_set("failure", "", own).decode()
            if first != own and isinstance(error, RuntimeError):
                return first
    return None


def _describe(error: BaseException) -> str:
    return f"On rank {rank()}: {error if isinstance(error, GaitfastError) else repr(error)}"


@contextmanager
def _quiet_unless_first() -> Iterator[None]:
    logger = logging.getLogger("gaitfast")
    level = logger.level
    if rank() > 0:
        logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
