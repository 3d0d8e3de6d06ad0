"""The launchers' work in plain PyTorch, for a call in which a kernel raises.

By then the op is below autograd and has tensors instead of modules, and may be part of a compiled graph.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gaitfast.ops import backend, reference
from gaitfast.ops.generator import Generator, Squash
from gaitfast.ops.langevin import Chains
from gaitfast.ops.lstm import Clips, Identities
from gaitfast.ops.reference.lstm import Unrolled


@contextlib.contextmanager
def _own_autograd(device: torch.device) -> Iterator[None]:
    """Leaving inference mode switches autograd back on. The hooks hide those of a caller's checkpoint."""
    hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach)
    with torch.inference_mode(False), torch.enable_grad(), hooks, torch.autocast(device.type, enabled=False):
        yield


def backed_by(op: str, plain: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a launcher of `op`. One of its arguments is the Clips or the Chains."""

    def decorate(launch: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(launch)
        def guarded(*args: Any) -> Any:
            device = next(arg[0] for arg in args if isinstance(arg, Clips | Chains)).device
            return backend.launch_or(
                op, device, lambda: launch(*args), lambda: _own_autograd(device)(plain)(*args)
            )

        return guarded

    return decorate


def _generate(generator: Generator, x: Tensor) -> Tensor:
    def affine(x: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
        x = x if scale is None else x * scale.clone()[:, None, None]
        return x if shift is None else x + shift[:, None, None]

    for index, layer in enumerate(generator.layers):
        x = functional.conv_transpose2d(x, layer.weight.clone(), None, 2 if index else 1, 1 if index else 0)
        x = functional.leaky_relu(affine(x, layer.scale, layer.shift), layer.slope)
        x = affine(x, layer.post_scale, layer.post_shift)
    return {Squash.SIGMOID: x.sigmoid, Squash.TANH: x.tanh, Squash.NONE: x.clone}[generator.squash]()


def langevin(generators: list[Generator], chains: Chains) -> Tensor:
    options = {name: value for name, value in chains._asdict().items() if name != "dtype"}
    views = [functools.partial(_generate, generator) for generator in generators]
    return reference.langevin(generators=views, **options).contiguous()


def _leaves(*tensors: Tensor) -> list[Tensor]:
    """Copies, since autograd can't save a tensor that was made in inference mode."""
    return [tensor.detach().clone().requires_grad_() for tensor in tensors]


def _flat_gradients(result: Tensor, leaves: list[Tensor], grad: Tensor | None = None) -> Tensor:
    return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(result, leaves, grad)])


def identity_loss(clips: Clips, identities: Identities, with_gradients: bool) -> tuple[Tensor, Tensor]:
    with torch.set_grad_enabled(with_gradients):
        leaves = _leaves(clips.features, *clips.weights, identities.weight, identities.bias)
        features, *weights, weight, bias = leaves
        loss = reference.lstm_identity_loss(
            features,
            Unrolled(weights),
            lambda means: functional.linear(means, weight, bias),
            identities.labels,
            lengths=clips.lengths,
            step_weights=identities.step_weights,
        )
    return loss.detach(), _flat_gradients(loss, leaves) if with_gradients else loss.new_empty(0)


@torch.no_grad()
def gait_feature(clips: Clips) -> Tensor:
    return reference.lstm_gait_feature(
        clips.features, Unrolled(clips.weights), lengths=clips.lengths
    ).contiguous()


def gait_feature_backward(clips: Clips, grad: Tensor) -> Tensor:
    features, *weights = leaves = _leaves(clips.features, *clips.weights)
    feature = reference.lstm_gait_feature(features, Unrolled(weights), lengths=clips.lengths)
    return _flat_gradients(feature, leaves, grad)
