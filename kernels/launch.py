"""Kernel launches as data, so that one list can be run, captured in a graph or only compiled."""

import contextvars
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

Step = Callable[[], object]


@triton.jit
def await_previous(OVERLAP: tl.constexpr) -> None:
    """Every kernel's first statement. With OVERLAP a kernel starts while the one before it still runs."""
    if OVERLAP:
        gdc_wait()
        gdc_launch_dependents()


def can_overlap(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)


class Launch:
    """One launch. The first argument is a tensor; `constants` also holds num_warps and num_stages."""

    def __init__(self, kernel: Any, grid: tuple[int, ...], *args: Any, **constants: Any) -> None:
        overlap = can_overlap(args[0].device)
        self.kernel, self.grid, self.args = kernel, grid, args
        self.constants = {**constants, "OVERLAP": overlap, "launch_pdl": overlap}

    def __call__(self) -> None:
        self.kernel[self.grid](*self.args, **self.constants)

    def compile(self) -> Any:
        return self.kernel.warmup(*self.args, grid=self.grid, **self.constants)


def compile_together(steps: Iterable[Step]) -> None:
    """Compile on all cores what the steps would compile one after another. Errors show at launch."""

    def submit() -> None:
        with ThreadPoolExecutor() as pool, triton.AsyncCompileMode(pool, ignore_errors=True):
            for step in steps:
                if isinstance(step, Launch):
                    step.compile()

    # If it is interrupted, Triton 3.6 leaves its mode switched on in the context.
    contextvars.Context().run(submit)
