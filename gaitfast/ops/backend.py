"""Which implementation an op runs on, at which precision and on how many threads."""

import contextlib
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import torch

from gaitfast.ops.native import native

INSTRUCTION_SETS = tuple(name for name, isa in native.Isa.__members__.items() if native.is_supported(isa))
BACKENDS = (*INSTRUCTION_SETS, "triton", "reference")
_HAS_TRITON = importlib.util.find_spec("triton") is not None and torch.version.hip is None
_HAS_AMX: bool = native.has_amx()
_HAS_FAST_BFLOAT16: bool = native.has_fast_bfloat16()
_AMX_BATCH = 8  # with fewer rows, reading the weights takes the time, and AMX doesn't shorten that

_forced: str | None = None  # the latest of the requests
_requests: dict[object, str] = {}  # by their owners, since threads' blocks can end in any order
_requests_lock = threading.Lock()
_forked = False


def _request(owner: object, name: str | None) -> None:
    """None withdraws the owner's request."""
    global _forced
    if name is not None and name not in BACKENDS:
        raise ValueError(f"the back end must be one of {', '.join(BACKENDS)} on this machine, not {name!r}")
    with _requests_lock:
        if name is None:
            _requests.pop(owner, None)
        else:
            _requests[owner] = name
        _forced = next(reversed(_requests.values()), None)


def _note_fork() -> None:
    global _forked, _requests_lock
    _forked, _requests_lock = True, threading.Lock()


_request("environment", os.environ.get("GAITFAST_BACKEND") or None)
os.register_at_fork(after_in_child=_note_fork)


@contextlib.contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run the ops of the whole process on one back end, for tests and comparisons.

    `name` is an instruction set of this machine ("portable", "avx2", "avx512", "avx512bf16"), which binds
    CPU tensors; "triton", which takes CPU tensors too, for Triton's interpreter; or "reference", plain
    PyTorch.
    """
    owner = object()
    _request(owner, name)
    try:
        yield
    finally:
        _request(owner, None)


def _runs_triton(device: torch.device) -> bool:
    return _HAS_TRITON and torch.cuda.get_device_capability(device) >= (8, 0)


# All that torch.compiler.assume_constant_result does, without its import of Dynamo, which takes seconds.
_runs_triton._dynamo_marked_constant = True  # type: ignore[attr-defined]


def select(device: torch.device) -> str:
    """The name of the back end for tensors on `device`."""
    if _forced == "reference":
        return _forced
    if device.type == "cpu":
        return _forced or INSTRUCTION_SETS[-1]
    return "triton" if device.type == "cuda" and _runs_triton(device) else "reference"


def prefers_reference(device: torch.device, batch: int, op: str = "", sizes: Sequence[int] = ()) -> bool:
    """Whether an op made of matrix products should run in plain PyTorch on a batch of this size.

    Unless a back end is forced, it does where PyTorch has the better instructions: bfloat16 on Intel's AMX,
    and processors for which we have only the portable kernels. `sizes` are the op's other sizes.
    """
    name = select(device)
    if _forced is not None or device.type != "cpu":
        return name == "reference"
    in_bfloat16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return name == "portable" or (_HAS_AMX and in_bfloat16 and batch >= _AMX_BATCH)


def launcher(op: str, device: torch.device) -> ModuleType:
    """The module that launches `op`'s kernels on `device`. Triton is imported on first use."""
    package = "gaitfast.kernels" if select(device) == "triton" else "gaitfast.ops.cpu"
    return importlib.import_module(f"{package}.{op}")


def operand_dtype(device: torch.device) -> torch.dtype:
    """The type of the matrix products' operands: autocast's where that is faster, else float32."""
    if not torch.is_autocast_enabled(device.type):
        return torch.float32
    dtype, backend = torch.get_autocast_dtype(device.type), select(device)
    has_bfloat16 = backend == "avx512bf16" and (_HAS_FAST_BFLOAT16 or _forced is not None)
    is_faster = backend == "triton" or (has_bfloat16 and dtype == torch.bfloat16)
    return dtype if is_faster else torch.float32


def cpu_runtime() -> Any:
    """The first argument of every CPU kernel."""
    isa = _forced if _forced in INSTRUCTION_SETS else INSTRUCTION_SETS[-1]
    # OpenMP's threads don't survive a fork, and a parallel region would wait for them forever.
    return native.Runtime(getattr(native.Isa, str(isa)), 1 if _forked else torch.get_num_threads())


def release_memory() -> None:
    """Drop the buffers and CUDA graphs that the kernels keep between calls."""
    native.release_scratch()
    if graphs := sys.modules.get("gaitfast.kernels.graphs"):
        graphs.release()
