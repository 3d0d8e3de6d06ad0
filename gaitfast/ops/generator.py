"""Reads a generator as the layers that the Langevin kernels run.

The module is called on a stand-in for z, which notes what is done to it and computes nothing. That is cheap
enough to do in every call, so no trace can go stale; torch.fx would also patch nn.Module for all threads.
"""

import enum
import functools
import math
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from gaitfast.ops import torch_private
from gaitfast.ops.checks import can_read_values, check_tensor, is_altered
from gaitfast.ops.reference.langevin import AnyLatentShape


class Squash(enum.IntEnum):
    """A generator's last activation."""

    NONE = 0
    SIGMOID = 1
    TANH = 2


class Layer(NamedTuple):
    """leaky_relu(conv(x) * scale + shift, slope) * post_scale + post_shift, by channel; None is the identity.

    The first layer goes from 1×1 with stride 1, and its vectors may have a value for each pixel of each
    channel. The others are 4×4 with stride 2 and padding 1. The last has only `weight` and `shift`.
    """

    weight: Tensor  # [Cin, Cout, height, width]
    slope: float = 1.0
    scale: Tensor | None = None
    shift: Tensor | None = None
    post_scale: Tensor | None = None
    post_shift: Tensor | None = None

    @property
    def vectors(self) -> tuple[Tensor | None, ...]:
        return self.scale, self.shift, self.post_scale, self.post_shift


class Generator(NamedTuple):
    layers: list[Layer]
    squash: Squash

    @property
    def image_shape(self) -> tuple[int, int, int]:
        *_, height, width = self.layers[0].weight.shape
        factor = 2 ** (len(self.layers) - 1)
        return self.layers[-1].weight.shape[1], height * factor, width * factor

    @property
    def starts_densely(self) -> bool:
        """Whether the first layer isn't 4×4, or has vectors by pixel. Only the CPU kernel runs that."""
        first = self.layers[0]
        _, channels, *size = first.weight.shape
        return size != [4, 4] or any(v is not None and v.shape[0] != channels for v in first.vectors)

    def generate(self, x: Tensor) -> Tensor:
        """In plain PyTorch, from [B, d, 1, 1]."""
        for index, layer in enumerate(self.layers):
            x = functional.conv_transpose2d(x, layer.weight, None, *((2, 1) if index else (1, 0)))
            scale, shift, post_scale, post_shift = (
                absent if vector is None else vector.view(x.shape[1], -1)
                for vector, absent in zip(layer.vectors, (1, 0, 1, 0), strict=True)
            )
            flat = functional.leaky_relu(x.flatten(2) * scale + shift, layer.slope)
            x = (flat * post_scale + post_shift).view(x.shape)
        return x if self.squash == Squash.NONE else x.sigmoid() if self.squash == Squash.SIGMOID else x.tanh()


def follow_with_norm(
    scale: Tensor | None,
    shift: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> tuple[Tensor, Tensor]:
    """The scale and shift of `batch_norm(x * scale + shift, mean, variance, weight, bias)`."""
    gain = torch.rsqrt(variance + eps)
    gain = gain if weight is None else gain * weight
    offset = gain * (-mean if shift is None else shift - mean)
    return gain if scale is None else gain * scale, offset if bias is None else offset + bias


class _InvalidError(Exception):
    """Its cause would stop the module too, and is for the user to see."""


def _require(can_fuse: bool) -> None:
    if not can_fuse:
        raise NotImplementedError


class _Trace:
    """What has been done to z so far. Each method takes the arguments of the torch function of its name."""

    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        self.batch, self.shape, self.device = shape[0], shape, device
        self.image = shape  # as the last layer made it, before any views
        self.calls: list[Callable[..., Any]] = []
        self.layers: list[Layer] = []
        self.squash = Squash.NONE
        self.is_activated = False
        self.is_flat = False  # the last layer is linear, and the shape of its image is still open

    def check(self, name: str, tensor: Tensor | None, shape: tuple[int | str, ...]) -> None:
        if tensor is None or (tensor.shape, tensor.dtype, tensor.device) == (
            shape,
            torch.float32,
            self.device,
        ):
            return
        try:
            check_tensor(name, tensor, shape, [torch.float32], self.device)
        except (TypeError, ValueError) as error:
            raise _InvalidError from error

    def add_layer(self, weight: Tensor, bias: Tensor | None, size: Sequence[int]) -> None:
        """`weight` starts [Cin, Cout], and makes images of this `size`."""
        (inputs, *rest), given = weight.shape, self.shape[1]
        _require(self.squash is Squash.NONE and self.shape[0] == self.batch)
        if not self.layers and inputs != given:
            raise _InvalidError from ValueError(f"weight takes {inputs} components, but z has {given}")
        self.check("weight", weight, (given, *rest))
        self.check("bias", bias, (rest[0],))
        self.layers.append(Layer(weight, 1.0, None, bias))
        self.shape = self.image = (self.batch, rest[0], *size)
        self.is_activated = False

    def settle_image(self) -> None:
        """Whatever views came between, the last layer's output must be an image now."""
        if self.is_flat and len(self.shape) == 4 and self.shape[0] == self.batch:
            first, self.image, self.is_flat = self.layers[0], self.shape, False
            self.layers[0] = first._replace(weight=first.weight.unflatten(1, self.shape[1:]))
        _require(self.shape == self.image and not self.is_flat)

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> None:
        _require(not self.layers and len(self.shape) == weight.dim() == 2)
        self.add_layer(weight.T, bias, ())
        self.is_flat = True

    def conv_transpose2d(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> None:
        _, _, *size = weight.shape
        _require(output_padding in (0, (0, 0)) and groups == 1 and dilation in (1, (1, 1)) and len(size) == 2)
        if self.layers:
            _require(size == [4, 4] and stride in (2, (2, 2)) and padding in (1, (1, 1)))
            self.settle_image()
            size = [2 * self.shape[2], 2 * self.shape[3]]
        else:  # from one pixel the stride doesn't matter
            _require(self.shape[2:] == (1, 1) and padding in (0, (0, 0)))
        self.add_layer(weight, bias, size)

    def batch_norm(
        self,
        running_mean: Tensor,
        running_var: Tensor,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> None:
        _require(len(self.layers) > 0 and not training and self.squash is Squash.NONE)
        vectors: list[Any] = [running_mean, running_var, weight, bias]
        for name, vector in zip(("running_mean", "running_var", "weight", "bias"), vectors, strict=True):
            self.check(name, vector, (self.shape[1],))
        if self.is_flat:
            _require(self.shape[0] == self.batch)
            vectors = [v if v is None else v.repeat_interleave(math.prod(self.shape[2:])) for v in vectors]
        else:
            self.settle_image()
        mean, variance, weight, bias = vectors
        conv, slope, scale, shift, post_scale, post_shift = self.layers[-1]
        if self.is_activated:
            post_scale, post_shift = follow_with_norm(
                post_scale, post_shift, mean, variance, weight, bias, eps
            )
        else:
            scale, shift = follow_with_norm(scale, shift, mean, variance, weight, bias, eps)
        self.layers[-1] = Layer(conv, slope, scale, shift, post_scale, post_shift)

    def leaky_relu(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        _require(len(self.layers) > 0 and not self.is_activated and self.squash is Squash.NONE)
        last, self.is_activated = self.layers[-1], True
        self.layers[-1] = Layer(last.weight, float(negative_slope), last.scale, last.shift)

    def relu(self, inplace: bool = False) -> None:
        self.leaky_relu(0.0)

    def sigmoid(self) -> None:
        _require(self.squash is Squash.NONE)
        self.squash = Squash.SIGMOID

    def tanh(self) -> None:
        _require(self.squash is Squash.NONE)
        self.squash = Squash.TANH

    def dropout(self, p: float = 0.5, training: bool = True, inplace: bool = False) -> None:
        _require(not training or p == 0)

    def reshape(self, function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> None:
        """Any of the functions that keep the order of the elements."""
        if function is Tensor.unflatten:  # the compiler of torch 2.11 can't trace the method
            function = torch.unflatten
        result = function(torch.empty(self.shape, dtype=torch.float32, device="meta"), *args, **kwargs)
        _require(result.dtype == torch.float32 and result.numel() == math.prod(self.shape))
        self.shape = tuple(result.shape)

    def finish(self) -> Generator:
        _require(len(self.layers) > 0 and not self.is_activated and self.layers[-1].scale is None)
        self.settle_image()
        return Generator(self.layers, self.squash)


_RULES: dict[Any, Any] = {
    functional.linear: _Trace.linear,
    functional.conv_transpose2d: _Trace.conv_transpose2d,
    functional.batch_norm: _Trace.batch_norm,
    **dict.fromkeys([functional.leaky_relu, functional.leaky_relu_], _Trace.leaky_relu),
    **dict.fromkeys([functional.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_], _Trace.relu),
    **dict.fromkeys([torch.sigmoid, torch.sigmoid_, Tensor.sigmoid, Tensor.sigmoid_], _Trace.sigmoid),
    **dict.fromkeys([torch.tanh, torch.tanh_, Tensor.tanh, Tensor.tanh_], _Trace.tanh),
    **dict.fromkeys([functional.dropout, functional.dropout1d, functional.dropout2d], _Trace.dropout),
}
_RESHAPES = ("reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "clone")
_ORDER_KEEPERS: set[Any] = {
    *(getattr(torch, name) for name in _RESHAPES),
    *(getattr(Tensor, name) for name in (*_RESHAPES, "view", "contiguous", "float", "__getitem__")),
}


class _StandIn:
    """A tensor's place in a trace. It serves for one call, since the kernels run no branches."""

    dtype = torch.float32

    def __init__(self, trace: _Trace) -> None:
        self.trace, self.calls_before = trace, len(trace.calls)
        self.shape, self.ndim = torch.Size(trace.shape), len(trace.shape)
        self.device, self.is_cuda = trace.device, trace.device.type == "cuda"

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> torch.Size | int:
        return self.shape if dim is None else self.shape[dim]

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> Callable[..., "_StandIn"]:
        if name.startswith("_") or not callable(method := getattr(Tensor, name)):
            raise AttributeError(name)
        return functools.partial(self.apply, method)

    def __getitem__(self, index: Any) -> "_StandIn":
        _require(all(part is None or part is ... or isinstance(part, slice) for part in index))
        return self.apply(Tensor.__getitem__, index)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> "_StandIn":
        _require(isinstance(args[0], cls))
        return args[0].apply(function, *args[1:], **(kwargs or {}))

    def is_latest(self) -> bool:
        return self.calls_before == len(self.trace.calls)

    def apply(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> "_StandIn":
        _require(self.is_latest())
        if function in _ORDER_KEEPERS:
            self.trace.reshape(function, *args, **kwargs)
        else:
            _RULES[function](self.trace, *args, **kwargs)
        self.trace.calls.append(function)
        return _StandIn(self.trace)


def _place(name: str, path: str) -> str:
    """As the user would write it, such as generators[0].main[2]."""
    return name + "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in path.split(".") if part)


def _culprit(name: str, generator: nn.Module, error: Exception) -> tuple[str, nn.Module]:
    """The innermost module that was running or, if all had returned, the last."""
    paths = {id(module): (path, module) for path, module in generator.named_modules()}
    frames = [frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__)]
    owners = [id(names.get("self", names.get("part"))) for names in frames]
    running = [paths[owner] for owner in owners if owner in paths]
    path, module = (running or list(paths.values()))[-1]
    return _place(name, path), module


def _follow(trace: _Trace, part: Any) -> None:
    """Adds a module's work. The commonest kinds are read directly, in half the time that a call takes."""
    kind = type(part)
    if kind is nn.Sequential:
        for child in part:
            _follow(trace, child)
    elif kind is nn.ConvTranspose2d:
        geometry = part.stride, part.padding, part.output_padding, part.groups, part.dilation
        trace.conv_transpose2d(part.weight, part.bias, *geometry)
    elif kind is nn.BatchNorm2d and len(trace.shape) == 4:
        trace.batch_norm(part.running_mean, part.running_var, part.weight, part.bias, eps=part.eps)
    elif kind is nn.ReLU or kind is nn.LeakyReLU:
        trace.leaky_relu(0.0 if kind is nn.ReLU else part.negative_slope)
    else:
        result = part(_StandIn(trace))
        _require(isinstance(result, _StandIn) and result.trace is trace and result.is_latest())
    trace.calls.append(kind)


def _trace(module: nn.Module, z: Tensor) -> tuple[Generator, _Trace]:
    """Tries z as [B, d, 1, 1] and, if the first layer doesn't take that, as [B, d]."""
    shape = (max(1, z.shape[0]), z.shape[1])
    trace = _Trace((*shape, 1, 1), z.device)
    try:
        _follow(trace, module)
    except Exception as error:
        if trace.layers or isinstance(error, _InvalidError):
            raise
        trace = _Trace(shape, z.device)
        _follow(trace, module)
    return trace.finish(), trace


_verified: weakref.WeakKeyDictionary[nn.Module, object] = weakref.WeakKeyDictionary()


def _is_true_to(module: nn.Module, generator: Generator, z: Tensor, form: object) -> bool:
    """Runs both, once for each `form`: a user's own `forward` may treat a stand-in differently."""
    if torch.compiler.is_compiling() or torch_private.in_transform() or _verified.get(module) == form:
        return True
    if not can_read_values(z):
        return False
    shape = (max(1, z.shape[0]), z.shape[1])
    probe = torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu").to(z)
    with torch.autocast(z.device.type, enabled=False):
        ours, theirs = generator.generate(probe[:, :, None, None]), AnyLatentShape("generator", module)(probe)
    tolerance = 1e-4 if z.is_cpu else 1e-2  # a GPU may round operands to TF32
    if is_true := ours.shape == theirs.shape and bool((ours - theirs).norm() <= tolerance * ours.norm()):
        _verified[module] = form
    return is_true


def read_generator(name: str, generator: nn.Module, z: Tensor) -> Generator | str:
    """The generator's layers or, if it can't be fused, a description of the module that prevents it."""
    obstacle, own_modes = None, []
    for path, module in generator.named_modules():
        if isinstance(module, torch_private.BatchNorm) and (module.training or module.running_mean is None):
            raise ValueError(
                f"{name} has batch norm that uses batch statistics (layer {path}), which couples the chains: "
                "give it running statistics and call .eval()"
            )
        if not type(module).__module__.startswith("torch.nn.modules."):
            own_modes.append(module.training)
            if obstacle is None and parametrize.is_parametrized(module):
                obstacle = f"{_place(name, path)} ({type(module).__name__})"
        if obstacle is None and is_altered(module):
            obstacle = f"{_place(name, path)} ({type(module).__name__}, which is hooked)"
    if obstacle is not None:
        return obstacle
    try:
        fused, trace = _trace(generator, z)
    except Exception as error:  # a fault of the module's own comes again in the reference
        place, module = _culprit(name, generator, error)
        if isinstance(error, _InvalidError) and (cause := error.__cause__):
            raise type(cause)(f"{place}.{cause}") from None
        return f"{place} ({type(module).__name__})"
    if own_modes and not _is_true_to(generator, fused, z, (trace.calls, own_modes)):
        return f"{name} ({type(generator).__name__}, which computes something other than its trace)"
    return fused


def flatten(generators: list[Generator]) -> tuple[list[Any], ...]:
    """Weights, slopes, vectors, depths and squashes: the generators in types that an op's schema has."""
    layers = [layer for generator in generators for layer in generator.layers]
    return (
        [layer.weight for layer in layers],
        [layer.slope for layer in layers],
        [vector for layer in layers for vector in layer.vectors],
        [len(generator.layers) for generator in generators],
        [generator.squash.value for generator in generators],
    )


def unflatten(
    weights: list[Tensor],
    slopes: list[float],
    vectors: list[Tensor | None],
    depths: list[int],
    squashes: list[int],
) -> list[Generator]:
    layers = (Layer(weight, slopes[i], *vectors[4 * i : 4 * i + 4]) for i, weight in enumerate(weights))
    return [
        Generator([next(layers) for _ in range(depth)], Squash(squash))
        for depth, squash in zip(depths, squashes, strict=True)
    ]
