"""Where a job runs, and in which precision."""

from typing import Literal

import torch

from gaitfast.errors import GaitfastError

Precision = Literal["float32", "bfloat16"]


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`cpu`, `cuda` or `cuda:N`; `auto` is a GPU when there is one."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["auto", "cpu", *(["cuda", *gpus] if gpus else [])]
    if str(name) not in available:
        raise GaitfastError(f"This machine has no device '{name}'. Choose from: {', '.join(available)}.")
    return torch.device(name)


def autocast(device: torch.device, precision: str) -> torch.autocast:
    if precision not in ("float32", "bfloat16"):
        raise GaitfastError(f"The precision must be float32 or bfloat16, not '{precision}'.")
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")
