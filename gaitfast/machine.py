"""What this machine has, and the back end that each op takes on it."""

import platform
from importlib import metadata
from typing import Any

import torch

from gaitfast.ops import backend, crop
from gaitfast.ops.native import native

OPS = ("langevin", "lstm_identity_loss", "lstm_gait_feature", "soft_mask_crop", "conv_down", "conv_up")


def devices() -> list[torch.device]:
    return [torch.device("cpu"), *(torch.device("cuda", index) for index in range(torch.cuda.device_count()))]


def backend_of(op: str, device: torch.device) -> str:
    if op == "soft_mask_crop":
        return crop.backend_name(device)
    if op.startswith("conv") and device.type == "cuda":
        return "cudnn"
    return "reference" if backend.prefers_reference(device, batch=1) else backend.select(device)


def describe() -> dict[str, Any]:
    """What `gaitfast info` prints."""
    return {
        "gaitfast": metadata.version("gaitfast"),
        "torch": torch.__version__,
        "threads": torch.get_num_threads(),
        "instruction_sets": list(backend.INSTRUCTION_SETS),
        "built_with_nvcc": native.has_cuda,
        "devices": {
            str(device): {
                "name": torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine(),
                "backends": {op: backend_of(op, device) for op in OPS},
            }
            for device in devices()
        },
    }
