import torch
from torch import Tensor


def _filter(start: Tensor, extent: Tensor, outputs: int, pixels: int) -> Tensor:
    """Pillow's antialiased bilinear weights, [N, outputs, pixels]."""
    step = (extent / outputs)[:, None, None]
    support = step.clamp(min=1)
    centres = start[:, None, None] + (torch.arange(outputs, device=start.device)[:, None] + 0.5) * step - 0.5
    weights = (1 - (torch.arange(pixels, device=start.device) - centres).abs() / support).clamp(min=0)
    # The triangle's sum over all pixels, those beyond the frame too: two arithmetic series.
    nearest = torch.stack([centres - centres.floor(), centres.floor() + 1 - centres])
    counts = (support - nearest).ceil().clamp(min=0)
    return weights / (counts * (1 - (nearest + (counts - 1) / 2) / support)).sum(0)


def soft_mask_crop(
    frames: Tensor,
    masks: Tensor,
    boxes: Tensor,
    *,
    size: tuple[int, int] = (64, 32),
    scale: float = 1.0,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """Two matrix products a frame, with no loop over frames."""
    left, top, right, bottom = boxes.double().unbind(1)
    height = (bottom - top) * scale
    width = height * size[1] / size[0]
    rows = _filter((top + bottom - height) / 2, height, size[0], frames.shape[1]).to(dtype)
    columns = _filter((left + right - width) / 2, width, size[1], frames.shape[2]).to(dtype)
    opacity = masks.to(dtype) / (255 * 255 if masks.dtype == torch.uint8 else 255)
    with torch.autocast(frames.device.type, enabled=False):
        short = rows @ (frames * opacity[..., None]).flatten(2)
        return torch.einsum("nywc,nxw->ncyx", short.unflatten(2, frames.shape[2:]), columns).contiguous()
