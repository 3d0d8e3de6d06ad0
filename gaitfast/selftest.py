"""What this machine has, and whether the ops and the methods' training steps are right on it."""

import contextlib
import platform
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from gaitfast import __version__
from gaitfast.data import Store, write_synthetic_store
from gaitfast.models.registry import METHODS
from gaitfast.ops import backend, kernel_trials, use_backend
from gaitfast.ops.kernel_trials import OPS, backend_of, computing_in
from gaitfast.ops.native import native
from gaitfast.ops.verdicts import device_name, verdicts
from gaitfast.ops.worker import Finding, Worker
from gaitfast.protocols.protocol import load_protocol
from gaitfast.training.launch import build_trainer, plan_run

GPU_PRECISIONS = ("tf32 (conv, rnn)", "bfloat16", "float32", "float16")  # PyTorch's default first
_OUR_GPU_KERNELS = ("triton", "cuda")
_LAST_START = 130  # seconds
_STEP_TOLERANCE = 5e-2  # both sides round, and a ReLU or a maximum that tips over moves a gradient


@dataclass(frozen=True)
class Check:
    """One comparison with plain PyTorch.

    Attributes:
        name: an op, or a method's training step.
        error: relative, the worst of the result and its gradients.
        failure: why it failed; empty if it didn't.
        skipped: whether there was no time left for it.
    """

    name: str
    device: str
    backend: str
    precision: str
    error: float | None = None
    seconds: float | None = None
    pytorch_seconds: float | None = None
    failure: str = ""
    skipped: bool = False

    @property
    def passed(self) -> bool:
        return not (self.failure or self.skipped)


def _devices() -> list[torch.device]:
    return [torch.device("cpu"), *(torch.device("cuda", index) for index in range(torch.cuda.device_count()))]


def _describe_device(device: torch.device) -> dict[str, Any]:
    backends = {op: backend_of(op, device) for op in OPS}
    about: dict[str, Any] = {"name": device_name(device), "backends": backends}
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        about |= {"capability": f"{card.major}.{card.minor}", "memory_mib": card.total_memory >> 20}
    if backend.select(device) == "triton" or "cuda" in backends.values():
        known = verdicts(device)
        known.read()  # other processes may have added to it
        about |= known.contents()
        if backend.forced() != "triton":
            backends |= dict.fromkeys(known.failures, "reference")
    return about


def describe() -> dict[str, Any]:
    """Versions, devices, each op's back end and what trials have found. It holds no path or user's name."""
    return {
        "gaitfast": __version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "triton": next((found.version for found in metadata.distributions(name="triton")), None),
        "cuda": torch.version.cuda,
        "threads": torch.get_num_threads(),
        "instruction_sets": list(backend.INSTRUCTION_SETS),
        "built_with_nvcc": native.has_cuda,
        "devices": {str(device): _describe_device(device) for device in _devices()},
    }


def _check_op(op: str, device: str, precision: str) -> Finding:
    is_ours = backend_of(op, torch.device(device)) in _OUR_GPU_KERNELS
    with use_backend("triton") if is_ours else contextlib.nullcontext():  # whatever trials have found
        return kernel_trials.trial(op, device, precision, OPS[op].sizes, 7 if device == "cpu" else 31, None)


def _check_step(method: str, where: str, precision: str) -> Finding:
    """The losses and all gradients of a method's first step at its default settings, as `train` takes it."""
    device = torch.device(where)

    def take_steps() -> tuple[list[torch.Tensor], float]:
        trainer = build_trainer(record, data, device)
        batch = [tensor.to(device) for tensor in trainer.batch(0)]
        losses = torch.stack([loss.float() for loss in trainer.step(0, batch).values()])
        gradients = [weight.grad.clone() for weight in trainer.parameters() if weight.grad is not None]
        return [losses, *gradients], kernel_trials.seconds(lambda: trainer.step(1, batch), device)

    with tempfile.TemporaryDirectory(prefix="gaitfast-") as folder, computing_in(precision, device.type):
        path = Path(folder, "store")
        write_synthetic_store(path, subjects=8, views=("054", "090"), frames=12, seed=0)
        record, data = plan_run(METHODS[method], Store(path), load_protocol("all"), "default", {})
        results, seconds = take_steps()
        with use_backend("reference"):
            expected, pytorch_seconds = take_steps()
    return kernel_trials.judge(
        kernel_trials.relative_error(results, expected), _STEP_TOLERANCE, seconds, pytorch_seconds
    )


def _precisions(op: str, device: torch.device) -> tuple[str, ...]:
    if not OPS[op].has_products or backend_of(op, device) in ("cudnn", "reference"):
        return ("float32",)
    if device.type == "cuda":
        return GPU_PRECISIONS
    with torch.autocast("cpu", torch.bfloat16):
        return ("float32", "bfloat16") if backend.operand_dtype(device) == torch.bfloat16 else ("float32",)


def _plan() -> list[tuple[str, torch.device, str]]:
    """The ops and methods to check, with a device and a precision each, the most telling first."""
    devices = list({device_name(device): device for device in reversed(_devices())}.values())  # GPUs first
    usual, others = [], []
    for device in devices:
        for op in OPS:
            first, *rest = _precisions(op, device)
            usual.append((op, device, first))
            others += [(op, device, precision) for precision in rest]
    precision = GPU_PRECISIONS[0] if devices[0].type == "cuda" else "float32"
    others.sort(key=lambda check: GPU_PRECISIONS.index(check[2]))
    return [*usual, *((method, devices[0], precision) for method in METHODS), *others]


def selftest() -> Iterator[Check]:
    """Checks every op in each precision on each kind of device, and a training step of each method.

    The checks run in a second process, so one that crashes doesn't stop the rest. None starts after about two
    minutes. What they find out about a GPU's kernels replaces the failures that were on record.
    """
    plan, start = _plan(), time.monotonic()
    for device in {
        device for op, device, _ in plan if op in OPS and backend_of(op, device) in _OUR_GPU_KERNELS
    }:
        verdicts(device).forget_failures()
    with contextlib.closing(Worker(backend.forced())) as worker:
        for name, device, precision in plan:
            is_op = name in OPS
            kernel = backend_of(name, device) if is_op else backend.select(device)
            labels = (name if is_op else f"{name} training step", str(device), kernel, precision)
            if time.monotonic() - start > _LAST_START:
                yield Check(*labels, skipped=True)
                continue
            found = worker.call(
                f"{__name__}:_check_{'op' if is_op else 'step'}", name, str(device), precision
            )
            failure = found.failure
            if kernel in _OUR_GPU_KERNELS and failure and is_op:
                verdicts(device).record_failure(name, found)
            yield Check(*labels, found.error, found.seconds, found.pytorch_seconds, failure)
