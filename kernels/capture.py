"""Captures kernel launches as a CUDA graph, through the driver.

torch.cuda.CUDAGraph also takes over the default random generator, so that other threads' random ops fail
while it captures, and its streams come from a pool that callers share.
"""

import ctypes
import functools
import weakref
from collections.abc import Callable

import torch

_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING
_THREAD_LOCAL = 1  # CU_STREAM_CAPTURE_MODE_THREAD_LOCAL


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_driver(), function)(*arguments):
        raise RuntimeError(f"{function} failed with CUDA driver error {status}")


@functools.cache
def _private_stream(device: int) -> ctypes.c_void_p:
    stream = ctypes.c_void_p()
    _call("cuStreamCreate", ctypes.byref(stream), _NON_BLOCKING)
    return stream


class Graph:
    """Records what `launch` starts on the current device, without running it. It must not allocate."""

    def __init__(self, launch: Callable[[], None]) -> None:
        self._device = torch.cuda.current_device()
        stream, graph, self._executable = _private_stream(self._device), ctypes.c_void_p(), ctypes.c_void_p()
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.value or 0)):
            _call("cuStreamBeginCapture_v2", stream, _THREAD_LOCAL)
            try:
                launch()
            finally:
                _call("cuStreamEndCapture", stream, ctypes.byref(graph))
        _call("cuGraphInstantiateWithFlags", ctypes.byref(self._executable), graph, ctypes.c_ulonglong(0))
        _call("cuGraphDestroy", graph)
        weakref.finalize(self, _driver().cuGraphExecDestroy, self._executable).atexit = False

    def replay(self) -> None:
        _call("cuGraphLaunch", self._executable, ctypes.c_void_p(current_stream(self._device)))


def current_stream(device: int) -> int:
    return torch._C._cuda_getCurrentRawStream(device)
