"""Convolutions with 4×4 kernels, stride 2 and padding 1, between a fine image and a coarse one.

Going down, going up and the weight gradient are the three derivatives of one trilinear form, so the gradients
of each are the other two.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from gaitfast.ops import backend, reference, torch_private
from gaitfast.ops.checks import activation_dtypes, check_tensor
from gaitfast.ops.cpu import memory
from gaitfast.ops.native import native
from gaitfast.ops.registry import register


def _dense(images: Tensor) -> Tensor:
    return images if images.is_contiguous() else images.contiguous(memory_format=torch.channels_last)


def _call(coarse: Tensor, fine: Tensor, dtype: torch.dtype) -> Any:
    sides = [part for side in (coarse, fine) for part in (side.data_ptr(), side.shape, side.is_contiguous())]
    return native.ConvCall(*sides, dtype == torch.bfloat16)


def _launch(
    x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, out: Tensor, activation: Any = None
) -> Tensor:
    """Fills `out`, which is larger than `x` to go up and smaller to go down."""
    is_up = out.shape[2] > x.shape[2]
    x, weight, bias = _dense(x), weight.contiguous(), None if bias is None else bias.contiguous()
    if out.numel():
        call = _call(x, out, dtype) if is_up else _call(out, x, dtype)
        bias_address = 0 if bias is None else bias.data_ptr()
        native.convolve(backend.cpu_runtime(), call, is_up, weight.data_ptr(), bias_address, activation)
    return out


def _down_activate_kernel(
    x: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, slope: float, dtype: torch.dtype
) -> Tensor:
    scale, shift = scale.contiguous(), shift.contiguous()
    out = memory.empty((len(x), len(weight), x.shape[2] // 2, x.shape[3] // 2), torch.channels_last)
    return _launch(
        x, weight, None, dtype, out, native.Activation(slope, scale.data_ptr(), shift.data_ptr(), 0, 0)
    )


def _weight_gradient_kernel(coarse: Tensor, fine: Tensor, dtype: torch.dtype) -> Tensor:
    out = memory.empty(_weight_shape(coarse, fine))
    if not coarse.numel():
        return out.zero_()
    coarse, fine = _dense(coarse), _dense(fine)
    native.conv_weight_gradient(backend.cpu_runtime(), _call(coarse, fine, dtype), out.data_ptr())
    return out


def _is_channels_last(tensor: Tensor) -> bool:
    return not tensor.is_contiguous() and tensor.stride(1) == 1


def _output_form(
    x: Tensor, weight: Tensor, size: list[int], channels_last: bool
) -> tuple[tuple[int, ...], torch.memory_format]:
    shape = (x.shape[0], weight.shape[1 if size[0] > x.shape[2] else 0], *size)
    return shape, torch.channels_last if channels_last else torch.contiguous_format


def _convolve_kernel(
    x: Tensor, weight: Tensor, bias: Tensor | None, size: list[int], channels_last: bool, dtype: torch.dtype
) -> Tensor:
    return _launch(x, weight, bias, dtype, memory.empty(*_output_form(x, weight, size, channels_last)))


def _convolve_fake(
    x: Tensor, weight: Tensor, bias: Tensor | None, size: list[int], channels_last: bool, dtype: torch.dtype
) -> Tensor:
    shape, layout = _output_form(x, weight, size, channels_last)
    return torch.empty(shape, dtype=torch.float32, device=x.device, memory_format=layout)


def _convolve_reference(x: Tensor, weight: Tensor, bias: Tensor | None, size: list[int], *_: Any) -> Tensor:
    if size[0] < x.shape[2]:
        return reference.conv_down(x, weight, bias)
    return functional.conv_transpose2d(x, weight, bias, 2, 1, output_padding=(size[0] % 2, size[1] % 2))


def _convolve_to(like: Tensor, x: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    return _convolve_op(x, weight, None, like.shape[2:], _is_channels_last(like), dtype)


def _convolve_backward(
    grad: Tensor, needs: list[Any], x: Tensor, weight: Tensor, *rest: Any
) -> tuple[Tensor | None, ...]:
    coarse, fine = (x, grad) if grad.shape[2] > x.shape[2] else (grad, x)
    dtype = rest[-1]
    return (
        _convolve_to(x, grad, weight, dtype) if needs[0] else None,
        _weight_gradient_op(coarse, fine, dtype) if needs[1] else None,
        grad.sum((0, 2, 3)) if needs[2] else None,
    )


def _weight_shape(coarse: Tensor, fine: Tensor) -> tuple[int, ...]:
    return coarse.shape[1], fine.shape[1], 4, 4


def _down_activate_reference(
    x: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, slope: float, _: torch.dtype
) -> Tensor:
    y = reference.conv_down(x, weight) * scale[:, None, None] + shift[:, None, None]
    return functional.leaky_relu(y, slope)


# Goes up if the output's `size` is larger than that of `x`, and otherwise down.
_convolve_op = register(
    "convolve(Tensor x, Tensor weight, Tensor? bias, SymInt[] size, bool channels_last, ScalarType dtype) "
    "-> Tensor",
    _convolve_kernel,
    _convolve_fake,
    reference=_convolve_reference,
    backward=_convolve_backward,
    backward_is_differentiable=True,
)
_weight_gradient_op = register(
    "conv_weight_gradient(Tensor coarse, Tensor fine, ScalarType dtype) -> Tensor",
    _weight_gradient_kernel,
    lambda coarse, fine, _: coarse.new_empty(_weight_shape(coarse, fine)),
    reference=lambda coarse, fine, _: conv2d_weight(fine, _weight_shape(coarse, fine), coarse, 2, 1),
    backward=lambda grad, _, coarse, fine, dtype: (
        _convolve_to(coarse, fine, grad, dtype),
        _convolve_to(fine, coarse, grad, dtype),
    ),
    backward_is_differentiable=True,
)
_down_activate_op = register(
    "conv_down_activate(Tensor x, Tensor weight, Tensor scale, Tensor shift, float slope, ScalarType dtype) "
    "-> Tensor",
    _down_activate_kernel,
    lambda x, weight, *_: _convolve_fake(x, weight, None, [x.shape[2] // 2, x.shape[3] // 2], True, x.dtype),
    reference=_down_activate_reference,
)


def runs_natively(x: Tensor) -> bool:
    """Whether convolutions of this batch take our kernels. On a GPU they take cuDNN's."""
    batch = x.shape[0] * (1 + math.prod(x.shape[2:]) // 4096)  # a large image is as much work as several
    return x.device.type == "cpu" and not backend.prefers_reference(x.device, batch)


def _check(x: Tensor, weight: Tensor, bias: Tensor | None, up: bool) -> None:
    dtypes = activation_dtypes(x)
    check_tensor("x", x, ("N", "C", "H", "W"), dtypes)
    channels = (x.shape[1], "Cout") if up else ("Cout", x.shape[1])
    check_tensor("weight", weight, (*channels, 4, 4), dtypes, x.device)
    if bias is not None:
        check_tensor("bias", bias, [weight.shape[1 if up else 0]], dtypes, x.device)
    if weight.numel() == 0:
        raise ValueError(f"weight must have at least one channel on each side, not {list(weight.shape)}")
    least = 1 if up else 2
    if x.shape[2] < least or x.shape[3] < least:
        raise ValueError(f"x must be at least {least}×{least} pixels, not {x.shape[2]}×{x.shape[3]}")


def conv_down_activate(x: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
    """`leaky_relu(conv_down(x, weight) · scale + shift, slope)` on the CPU, for inference. Channels last."""
    _check(x, weight, None, up=False)
    for name, vector in (("scale", scale), ("shift", shift)):
        check_tensor(name, vector, weight.shape[:1], [torch.float32], x.device)
    return _down_activate_op(x.float(), weight.float(), scale, shift, slope, backend.operand_dtype(x.device))


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, up: bool, channels_last: bool = False
) -> Tensor:
    """`conv_up` or `conv_down`, which can be asked for a channels-last result whatever the input's format."""
    _check(x, weight, bias, up)
    if not runs_natively(x) or torch_private.overrides_functions((x, weight, bias)):
        return (reference.conv_up if up else reference.conv_down)(x, weight, bias)
    return _convolve_op(
        x.float(),
        weight.float(),
        None if bias is None else bias.float(),
        [side * 2 if up else side // 2 for side in x.shape[2:]],
        channels_last or _is_channels_last(x) or _is_channels_last(weight),
        backend.operand_dtype(x.device),
    )


def conv_down(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`conv2d(x, weight, bias, stride=2, padding=1)` for 4×4 kernels, with all gradients.

    Args:
        x: float32 [N, Cin, H, W]. Channels last is fastest.
        weight: [Cout, Cin, 4, 4].
        bias: [Cout].

    Returns:
        [N, Cout, H // 2, W // 2], channels last if `x` or `weight` is. Under autocast the CPU kernels still
        return float32.
    """
    return convolve(x, weight, bias, up=False)


def conv_up(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`conv_transpose2d(x, weight, bias, stride=2, padding=1)` for 4×4 kernels, with all gradients.

    As `conv_down`, but `weight` is [Cin, Cout, 4, 4] and the result is [N, Cout, 2H, 2W].
    """
    return convolve(x, weight, bias, up=True)
