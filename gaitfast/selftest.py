"""Checks every op on this machine against its float64 reference, and times it against plain PyTorch."""

import contextlib
import copy
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gaitfast import ops
from gaitfast.machine import backend_of, devices
from gaitfast.ops import backend, reference

# Ten or more times what rounding gives, and far below what a wrong index or sign does.
TOLERANCES = {"float32": 1e-4, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 8e-2}


@dataclass(frozen=True)
class Check:
    op: str
    device: str
    backend: str
    precision: str
    error: float  # relative, the worst of the result and its gradients
    seconds: float
    pytorch_seconds: float

    @property
    def passed(self) -> bool:
        return self.error <= TOLERANCES[self.precision]


class _Case(NamedTuple):
    arguments: list[Any]
    options: dict[str, Any]


def _generator() -> nn.Sequential:
    layers: list[nn.Module] = [nn.ConvTranspose2d(100, 256, 4)]
    for wide, narrow in itertools.pairwise((256, 128, 64, 32, 1)):
        # With a slope near 1, a gate that rounding flips matters little, but a wrong one still shows.
        layers += [nn.LeakyReLU(0.98), nn.ConvTranspose2d(wide, narrow, 4, 2, 1)]
    return nn.Sequential(*layers, nn.Sigmoid()).requires_grad_(False)


def _cases() -> dict[str, _Case]:
    def learned(*shape: int) -> Tensor:
        return torch.randn(shape, requires_grad=True)

    chains = [
        torch.zeros(16, 100),
        nn.ModuleList(_generator() for _ in range(3)),
        torch.rand(3, 16, 1, 64, 64),
    ]
    clips = [learned(32, 20, 32), nn.LSTM(32, 256, 3, batch_first=True)]
    frames = torch.randint(256, (32, 240, 320, 3), dtype=torch.uint8)
    boxes = torch.tensor([100, 40, 180, 200]) + 60 * torch.rand(32, 4)
    return {
        "langevin": _Case(chains, {"steps": 5, "noise": 0.01, "seed": 1}),
        "lstm_identity_loss": _Case([*clips, nn.Linear(256, 74), torch.randint(74, (32,))], {}),
        "lstm_gait_feature": _Case(clips, {}),
        "soft_mask_crop": _Case([frames, torch.rand(frames.shape[:3]), boxes], {}),
        "conv_down": _Case([learned(64, 64, 32, 16), learned(128, 64, 4, 4), learned(128)], {}),
        "conv_up": _Case([learned(64, 128, 16, 8), learned(128, 64, 4, 4), learned(64)], {}),
    }


def _runner(
    op: Callable[..., Tensor], case: _Case, device: torch.device, dtype: torch.dtype
) -> Callable[[], list[Tensor]]:
    """Calls `op` on a copy of the case, and gives its result and all gradients."""
    arguments, leaves = list[Any](), list[Tensor]()
    for argument in copy.deepcopy(case.arguments):
        is_float = isinstance(argument, nn.Module) or argument.is_floating_point()
        moved = argument.to(device, dtype) if is_float else argument.to(device)
        arguments.append(moved)
        tensors = moved.parameters() if isinstance(moved, nn.Module) else [moved]
        leaves += [tensor for tensor in tensors if tensor.requires_grad]

    def run() -> list[Tensor]:
        result = op(*arguments, **case.options)
        return [result, *(torch.autograd.grad(result, leaves, result.detach()) if leaves else ())]

    return run


def _precisions(op: str, device: torch.device) -> list[str]:
    if op == "soft_mask_crop" or backend_of(op, device) in ("cudnn", "reference"):
        return ["float32"]
    if device.type == "cuda":
        return list(TOLERANCES)
    with torch.autocast("cpu", torch.bfloat16):
        return ["float32", *(["bfloat16"] if backend.operand_dtype(device) == torch.bfloat16 else [])]


@contextlib.contextmanager
def computing_in(precision: str, device_type: str) -> Iterator[None]:
    """Sets cuDNN's TF32 switches and autocast for one of the TOLERANCES' precisions."""
    # Not through torch.backends.cudnn.rnn, which in some versions a submodule of that name replaces.
    before = {layer: torch._C._get_fp32_precision_getter("cuda", layer) for layer in ("conv", "rnn")}
    half = {"float16": torch.float16, "bfloat16": torch.bfloat16}.get(precision)
    try:
        for layer in before:
            torch._C._set_fp32_precision_setter("cuda", layer, "ieee" if precision == "float32" else "tf32")
        with torch.autocast(device_type, half, enabled=half is not None):
            yield
    finally:
        for layer, setting in before.items():
            torch._C._set_fp32_precision_setter("cuda", layer, setting)


def _seconds(run: Callable[[], object], device: torch.device) -> float:
    times = []
    for _ in range(15 if device.type == "cuda" else 5):
        start = time.perf_counter()
        run()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _error(results: list[Tensor], expected: list[Tensor]) -> float:
    pairs = zip(results, expected, strict=True)
    return torch.stack([(got.detach().cpu() - want).norm() / want.norm() for got, want in pairs]).max().item()


def selftest() -> Iterator[Check]:
    """One check for each op, device and precision."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        cases = _cases()
    for op, case in cases.items():
        exact = case._replace(options={"dtype": torch.float64}) if op == "soft_mask_crop" else case
        expected = _runner(getattr(reference, op), exact, torch.device("cpu"), torch.float64)()
        for device in devices():
            ours, theirs = (
                _runner(getattr(source, op), case, device, torch.float32) for source in (ops, reference)
            )
            for precision in _precisions(op, device):
                with computing_in(precision, device.type):
                    seconds = _seconds(ours, device), _seconds(theirs, device)
                    error = _error(ours(), expected)  # after the timing, so that a GPU replays its graph
                yield Check(op, str(device), backend_of(op, device), precision, error, *seconds)
