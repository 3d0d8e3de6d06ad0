"""Cuts masked people out of frames."""

import functools
import math
import numbers
from collections.abc import Sequence

import torch
from torch import Tensor

from gaitfast.ops import backend, reference, torch_private
from gaitfast.ops.checks import FLOATS, INTEGERS, can_read_values, check_tensor
from gaitfast.ops.native import native
from gaitfast.ops.reference.crop import is_valid_box
from gaitfast.ops.registry import register

_LONGEST_SIDE = 65_535
_TRIAL_BATCH = 31
_CPU = torch.device("cpu")
_MASK_TYPES = {getattr(torch, name): kind for name, kind in native.MaskType.__members__.items()}
_MASK_DTYPES = tuple(_MASK_TYPES)


@functools.cache
def _runs_cuda(device: torch.device) -> bool:
    with torch.cuda.device(device):
        return native.has_cuda and native.crop_runs_cuda()


def backend_name(device: torch.device) -> str:
    """What crops frames on `device`: an instruction set, "cuda" or "reference".

    A GPU takes the reference if nvcc was absent at install, or if it or its driver is too old for the kernel.
    Where the other ops run in Triton's interpreter, the CUDA kernel's code runs on the host: "emulated cuda".
    """
    on_cpu = backend.select(_CPU)
    if device.type == "cpu":
        return "emulated cuda" if on_cpu == "triton" else on_cpu
    return "cuda" if on_cpu != "reference" and device.type == "cuda" and _runs_cuda(device) else "reference"


def _launch_cuda(args: object, crops: Tensor) -> bool:
    with torch.cuda.device(crops.device):
        stream = torch_private.current_stream(crops.get_device())
        if not can_read_values(crops):
            return native.crop_cuda(args, stream, 0)
        flag = torch.empty(1, dtype=torch.int32, device=_CPU, pin_memory=True)
        return native.crop_cuda(args, stream, flag.data_ptr())


def _explain_nan(crops: Tensor, boxes: Tensor, frame_indices: Tensor | None, frame_count: int) -> ValueError:
    row = int(crops.isnan().flatten(1).any(1).nonzero()[0])
    if frame_indices is not None and not 0 <= (index := int(frame_indices[row])) < frame_count:
        return ValueError(
            f"frame_indices must lie between 0 and {frame_count - 1}, but frame_indices[{row}] is {index}"
        )
    if is_valid_box(boxes[row]):
        return ValueError(f"masks must lie between 0 and 1 if they are floats, but masks[{row}] doesn't")
    return ValueError(
        f"boxes must be finite, with x1 <= x2 and y1 < y2, but boxes[{row}] is {boxes[row].tolist()}"
    )


def _empty_crops(
    frames: Tensor,
    masks: Tensor,
    boxes: Tensor,
    size: Sequence[int],
    scale: float,
    frame_indices: Tensor | None = None,
) -> Tensor:
    return frames.new_empty((boxes.shape[0], frames.shape[3], *size), dtype=torch.float32)


def _launch(
    name: str,
    frames: Tensor,
    masks: Tensor,
    boxes: Tensor,
    size: Sequence[int],
    scale: float,
    frame_indices: Tensor | None,
) -> tuple[Tensor, bool]:
    """The crops on the back end `name`, and whether they hold a NaN."""
    if name == "reference":
        crops = reference.soft_mask_crop(
            frames, masks, boxes, size=(size[0], size[1]), scale=scale, frame_indices=frame_indices
        )
        return crops, can_read_values(crops) and bool(crops.isnan().any())
    crops = _empty_crops(frames, masks, boxes, size, scale)
    if not crops.numel():
        return crops, False
    is_double = boxes.dtype == torch.float64
    boxes = (boxes if is_double else boxes.float()).contiguous()
    args = native.CropArgs(
        *(frames.data_ptr(), frames.shape, frames.stride()),
        *(masks.data_ptr(), masks.stride(), _MASK_TYPES[masks.dtype]),
        *(boxes.data_ptr(), is_double, crops.data_ptr(), size, scale),
    )
    if frame_indices is not None:
        frame_indices = frame_indices.long().contiguous()
        args.index_frames(frame_indices.data_ptr(), len(frame_indices))
    if name == "cuda":
        return crops, _launch_cuda(args, crops)
    if name == "emulated cuda":
        return crops, native.crop_emulated(args)
    return crops, native.crop_cpu(backend.cpu_runtime(), args)


def _kernel(
    frames: Tensor,
    masks: Tensor,
    boxes: Tensor,
    size: Sequence[int],
    scale: float,
    frame_indices: Tensor | None = None,
) -> Tensor:
    """Every back end answers a bad value with NaN, so finding one takes no pass over the arguments."""
    device, arguments = frames.device, (frames, masks, boxes, size, scale, frame_indices)
    name = backend_name(device)
    ours, plain = (
        functools.partial(_launch, name, *arguments),
        functools.partial(_launch, "reference", *arguments),
    )
    channels = 3 if frames.shape[3] % 3 == 0 else 1  # the CUDA kernel has these two forms
    if not name.endswith("cuda"):
        crops, has_nan = ours()
    elif backend.wins_trial(device, "soft_mask_crop", torch.float32, _TRIAL_BATCH, channels):
        crops, has_nan = backend.launch_or("soft_mask_crop", device, ours, plain)
    else:
        crops, has_nan = plain()
    if has_nan:
        raise _explain_nan(crops, boxes, frame_indices, len(frames))
    return crops


_op = register(
    "soft_mask_crop(Tensor frames, Tensor masks, Tensor boxes, SymInt[2] size, float scale,"
    " Tensor? frame_indices=None) -> Tensor",
    _kernel,
    _empty_crops,
    reference=lambda frames, masks, boxes, size, scale, frame_indices=None: reference.soft_mask_crop(
        frames, masks, boxes, size=size, scale=scale, frame_indices=frame_indices
    ),
)


def _is_side(value: object) -> bool:
    return isinstance(value, numbers.Integral) and 1 <= int(value) <= _LONGEST_SIDE


def soft_mask_crop(
    frames: Tensor,
    masks: Tensor,
    boxes: Tensor,
    *,
    size: tuple[int, int] = (64, 32),
    scale: float = 1.0,
    frame_indices: Tensor | None = None,
) -> Tensor:
    """Each frame times its mask, cut out around its box and resized: float32 [N, C, *size] in [0, 1].

    The window is centred on the box, is `scale` times as high, and has the aspect of `size`. Its corners are
    fractional, and beyond the frame is black. Resizing is Pillow's antialiased `BILINEAR`. Only the window
    and the filter's support around it are read, whatever the strides. Gradients for the masks and the boxes
    come from the reference.

    Args:
        frames: uint8 [N, H, W, C], at most 65,535 pixels a side.
        masks: [N, H, W]; floats from 0 to 1, uint8 from 0 to 255, or bool.
        boxes: floats [N, 4], x1 y1 x2 y2, where the frame spans 0 to W and 0 to H.
        size: the height and width of a crop.
        frame_indices: integers [N], the frame that each mask and box belongs to. `frames` may then have any
            length, and several people are taken from one frame without copying it.
    """
    check_tensor("frames", frames, ("N", "H", "W", "C"), (torch.uint8,))
    count, height, width, channels = frames.shape
    if not (0 < height <= _LONGEST_SIDE and 0 < width <= _LONGEST_SIDE and channels > 0):
        raise ValueError(
            f"frames must have a channel and 1 to {_LONGEST_SIDE} pixels a side, not {list(frames.shape)}"
        )
    device = frames.device
    if frame_indices is not None:
        check_tensor("frame_indices", frame_indices, ("N",), INTEGERS)
        if count == 0 and frame_indices.shape[0] > 0:
            raise ValueError("frame_indices must be empty, as there are no frames")
        count, frame_indices = frame_indices.shape[0], frame_indices.to(device)
    check_tensor("masks", masks, (count, height, width), _MASK_DTYPES, device)
    check_tensor("boxes", boxes, (count, 4), FLOATS)
    if not (isinstance(size, (tuple, list)) and len(size) == 2 and _is_side(size[0]) and _is_side(size[1])):
        raise ValueError(f"size must be two integers from 1 to {_LONGEST_SIDE}, not {size!r}")
    if not (isinstance(scale, numbers.Real) and 0 < scale < math.inf):
        raise ValueError(f"scale must be a positive, finite number, not {scale!r}")
    return _op(frames, masks, boxes.to(device), size, float(scale), frame_indices)
