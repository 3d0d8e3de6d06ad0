"""CUDA graphs over buffers that are kept between calls.

A graph holds addresses, so it never sees a caller's tensor: each call copies its inputs and weights into a
workspace, replays, and copies the result out.
"""

import contextlib
import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gaitfast.ops import torch_private
from gaitfast.ops.verdicts import verdicts

from .launch import Step, compile_together

_MAX_WORKSPACES = 64
_MAX_SHARE_OF_MEMORY = 1 / 8


@functools.cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    # Streams come from pools that all threads share, and few programs draw on the one of high priority.
    return torch.cuda.Stream(device, priority=-1)


def _capture(launch: Callable[[], None]) -> torch.cuda.CUDAGraph:
    """Records what `launch` starts on the current device, without running it.

    Not through `torch.cuda.graph`, which waits for the whole GPU and empties the allocator's cache.
    """
    device, graph = torch.cuda.current_device(), torch.cuda.CUDAGraph()
    generator = torch.cuda.default_generators[device]
    state = generator.graphsafe_get_state()
    with torch.cuda.stream(_capture_stream(device)):
        # Torch 2.11 bars other threads from the state that it finds in the default generator until the
        # capture ends, and for good if it fails. Our kernels draw nothing from it, so it gets a spare one.
        generator.graphsafe_set_state(torch.Generator(torch.device("cuda", device)))
        try:
            graph.capture_begin(capture_error_mode="thread_local")
        finally:
            generator.graphsafe_set_state(state)
        try:
            launch()
        finally:
            graph.capture_end()
    return graph


class Replay:
    """Runs its steps one by one the first time, and as a graph from then on. They must not allocate."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self._graph: torch.cuda.CUDAGraph | None = None
        self._has_run = False

    def __call__(self, may_capture: bool) -> None:
        if may_capture and self._has_run:
            self._graph = self._graph or _capture(self._run)
            self._graph.replay()
        else:
            self._run()

    def _run(self) -> None:
        for step in self.steps:
            step()
        self._has_run = True


class Workspace:
    """The buffers and launches of one op at one size."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.size = 0  # bytes
        self.may_capture = False
        self.chosen_tiles = verdicts(device).tiles

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        buffer = torch.empty(shape, dtype=dtype, device=self.device)
        self.size += buffer.nbytes
        return buffer

    def launches(self) -> list[Step]:
        raise NotImplementedError


_lock = threading.RLock()
_kept: OrderedDict[tuple[Any, ...], Any] = OrderedDict()
_compiled: set[tuple[Any, ...]] = set()


def _build[Kind: Workspace](
    kind: type[Kind], device: torch.device, model: Hashable, sizes: tuple[int, ...]
) -> Kind:
    # Buffers made in inference mode couldn't be written outside it.
    with torch.inference_mode(False):
        built = kind(device, model, *sizes)  # type: ignore[call-arg]
    if device.type == "cuda" and (kind, device, model) not in _compiled:
        compile_together(built.launches())
        _compiled.add((kind, device, model))
    return built


def _evict(device: torch.device) -> None:
    limit = _MAX_SHARE_OF_MEMORY * torch.cuda.get_device_properties(device).total_memory
    keys = [key for key, kept in _kept.items() if kept.device == device]
    while len(keys) > _MAX_WORKSPACES or (len(keys) > 1 and sum(_kept[key].size for key in keys) > limit):
        del _kept[keys.pop(0)]


@contextlib.contextmanager
def workspace[Kind: Workspace](
    kind: type[Kind], device: torch.device, model: Hashable, *sizes: int
) -> Iterator[Kind]:
    """Lend out `kind(device, model, *sizes)`.

    Each stream has its own, and the lock keeps two threads' calls from interleaving on one stream.
    """
    with _lock, torch.cuda.device(device.index if device.type == "cuda" else -1):
        if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
            # A caller's graph must own its buffers: ours may be evicted while it lives.
            yield _build(kind, device, model, sizes)
            return
        key = (kind, device, torch_private.current_stream(device.index), model, sizes)
        if key not in _kept:
            _kept[key] = _build(kind, device, model, sizes)
            _kept[key].may_capture = True
            _evict(device)
        _kept.move_to_end(key)
        yield _kept[key]


def release() -> None:
    with _lock:
        _kept.clear()
        _compiled.clear()
