"""Argument checks that the ops share. Every message starts with the argument's name."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gaitfast.ops import torch_private

INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def _fits(shape: torch.Size, wanted: Sequence[int | str]) -> bool:
    if len(shape) != len(wanted):
        return False
    return all([isinstance(want, str) or want == got for want, got in zip(wanted, shape, strict=True)])


def check_tensor(
    name: str,
    tensor: object,
    shape: Sequence[int | str] | None,
    dtypes: Sequence[torch.dtype],
    device: torch.device | None = None,
) -> None:
    """In `shape`, a string names an axis of any size."""
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor, not {type(tensor).__name__}")
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(str(dtype) for dtype in dtypes)}, not {tensor.dtype}")
    if shape is not None and not _fits(tensor.shape, shape):
        raise ValueError(f"{name} must have shape [{', '.join(map(str, shape))}], not {list(tensor.shape)}")
    if device is not None and tensor.device != device:
        raise ValueError(f"{name} must be on {device}, not {tensor.device}")


def activation_dtypes(tensor: object) -> tuple[torch.dtype, ...]:
    """The types that an op accepts from earlier layers: float32, and half precision under autocast."""
    if isinstance(tensor, Tensor) and torch.is_autocast_enabled(tensor.device.type):
        return (torch.float32, torch.float16, torch.bfloat16)
    return (torch.float32,)


def can_read_values(tensor: Tensor) -> bool:
    """False during CUDA graph capture, where checks of values are skipped."""
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def check_range(name: str, values: Tensor | None, low: int, high: int) -> None:
    if values is None or not can_read_values(values):
        return
    listed = torch_private.list_values(values)
    if listed and (min(listed) < low or max(listed) > high):
        raise ValueError(
            f"{name} must lie between {low} and {high}, but run from {min(listed)} to {max(listed)}"
        )


def is_altered(module: nn.Module) -> bool:
    """Whether a call of the module may compute something other than its class says."""
    return (
        torch_private.has_hooks(module)
        or "forward" in module.__dict__
        or torch_private.overrides_functions(torch_private.own_parameters(module))
    )


def is_plain(module: nn.Module, *types: type) -> bool:
    """Whether the module is exactly one of `types`, and not altered."""
    return type(module) in types and not is_altered(module)
