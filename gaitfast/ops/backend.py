"""Which implementation an op runs on, at which precision and on how many threads."""

import contextlib
import importlib
import importlib.util
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import torch

from gaitfast.ops import torch_private
from gaitfast.ops.native import native
from gaitfast.ops.verdicts import typical_batch, verdicts
from gaitfast.ops.worker import finding_of

INSTRUCTION_SETS = tuple(name for name, isa in native.Isa.__members__.items() if native.is_supported(isa))
BACKENDS = (*INSTRUCTION_SETS, "triton", "reference")
TF32_LAYERS = ("conv", "rnn", "matmul")  # each has its own switch in torch.backends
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


def forced() -> str | None:
    return _forced


def uses_tf32(layer: str) -> bool:
    return torch_private.fp32_precision(layer) == "tf32"


def precision(dtype: torch.dtype) -> str:
    """How a GPU now multiplies operands of this type: by its name, or for example "tf32 (conv, rnn)"."""
    layers = [layer for layer in TF32_LAYERS if dtype == torch.float32 and uses_tf32(layer)]
    return f"tf32 ({', '.join(layers)})" if layers else str(dtype).removeprefix("torch.")


@torch_private.compiled_as_constant
def _runs_triton(device: torch.device) -> bool:
    return _HAS_TRITON and torch.cuda.get_device_capability(device) >= (8, 0)


@torch_private.compiled_as_constant
def wins_trial(device: torch.device, op: str, dtype: torch.dtype, batch: int, *sizes: int) -> bool:
    """Whether a GPU kernel is right and no slower than PyTorch. A forced one needs no trial."""
    return _forced == "triton" or verdicts(device).favour_kernel(op, precision(dtype), sizes, batch)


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
    and processors for which we have only the portable kernels. On a GPU it does unless the kernel has
    passed a trial at the op's other `sizes`.
    """
    name = select(device)
    if op and name == "triton" and _forced != name:
        sizes = sizes[1:] if op.startswith("lstm") else sizes  # one trial serves every clip length
        # While torch.compile traces, `index` makes a symbolic size a number.
        shape = [operator.index(size) for size in sizes]
        return not wins_trial(device, op, operand_dtype(device), typical_batch(batch), *shape)
    if _forced is not None or device.type != "cpu":
        return name == "reference"
    in_bfloat16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return name == "portable" or (_HAS_AMX and in_bfloat16 and batch >= _AMX_BATCH)


def launch_or[Result](
    op: str, device: torch.device, launch: Callable[[], Result], plain: Callable[[], Result]
) -> Result:
    """Runs a GPU kernel. If it raises at a size that no trial met, `plain` takes over from then on."""
    if _forced == "triton":
        return launch()
    known = verdicts(device)
    if known.has_failed(op):
        return plain()
    try:
        return launch()
    except Exception as error:
        if not (found := finding_of(error)).is_lasting:
            raise
    result = plain()  # if this raises too, the kernel wasn't at fault
    known.record_failure(op, found)
    known.has_failed(op)
    return result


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
