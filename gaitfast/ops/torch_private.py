"""Every use of PyTorch's private names, so that a new PyTorch can break only this file and its tests."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

BatchNorm = nn.modules.batchnorm._BatchNorm  # the base of every kind
TRANSFORMS_KEY = "FuncTorchDynamicLayerFrontMode"  # dispatched first, inside any transform of torch.func


def any_requires_grad(args: Sequence[Any]) -> bool:
    """Of the tensors among `args`, and in its lists."""
    return torch._C._any_requires_grad(*args)


def below_autograd() -> contextlib.AbstractContextManager[Any]:
    """A block in which ops skip their autograd kernels."""
    return torch._C._AutoDispatchBelowAutograd()


def in_transform() -> bool:
    """Whether the caller runs inside one of torch.func's transforms."""
    return torch._C._are_functorch_transforms_active()


def in_forward_mode() -> bool:
    """Whether tensors may carry tangents."""
    return forward_ad._current_level >= 0


def is_batched_gradient(grad: Tensor) -> bool:
    """Whether `grad` stands for several, as under `is_grads_batched` and `vectorize`."""
    return not torch.compiler.is_dynamo_compiling() and torch._C._functorch.is_legacy_batchedtensor(grad)


def list_values(tensor: Tensor) -> list[Any]:
    """The values as a flat list. Under `vmap` those of the whole batch; of a fake tensor, none."""
    if type(tensor) is Tensor and not in_transform():
        return tensor.flatten().tolist()
    with torch._C._DisableFuncTorch():
        tensor = torch.func.debug_unwrap(tensor)
        return [] if torch._subclasses.fake_tensor.is_fake(tensor) else tensor.flatten().tolist()


def is_last_backward() -> bool:
    """Whether the running backward pass frees its graph. Where PyTorch doesn't say, the safe answer is no."""
    keeps_graph = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", None)
    return keeps_graph is not None and not keeps_graph()


def has_hooks(module: nn.Module) -> bool:
    """Whether calling the module runs a hook: its own, or one registered for all modules."""
    shared = nn.modules.module
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or shared._global_forward_hooks
        or shared._global_forward_pre_hooks
        or shared._global_backward_hooks
        or shared._global_backward_pre_hooks
    )


def own_parameters(module: nn.Module) -> Iterable[Tensor | None]:
    """As `parameters(recurse=False)`, in a tenth of the time."""
    return module._parameters.values()


def overrides_functions(tensors: Iterable[Tensor | None]) -> bool:
    """Whether a function mode, or a subclass among `tensors`, may change what torch's functions compute."""
    if not torch._C._is_torch_function_mode_enabled():
        return torch.overrides.has_torch_function(tuple(tensors))
    modes = torch.overrides._get_current_function_mode_stack()
    return not all(isinstance(mode, DeviceContext) for mode in modes)


def compiled_as_constant[Function: Callable[..., Any]](function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without its import of Dynamo, which takes seconds."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def copy_all(destinations: list[Tensor], sources: list[Tensor]) -> None:
    """Copies each source to its destination; on a GPU, in one launch."""
    torch._foreach_copy_(destinations, sources)


def current_stream(device: int) -> int:
    """The address of the device's current CUDA stream, without the cost of a `Stream` object."""
    return torch._C._cuda_getCurrentRawStream(device)


def fp32_precision(layer: str) -> str:
    """How CUDA's "conv", "rnn" or "matmul" multiplies float32: "tf32", "ieee" or "none".

    In some versions a submodule hides the public `torch.backends.cudnn.rnn`.
    """
    return torch._C._get_fp32_precision_getter("cuda", layer)


def set_fp32_precision(layer: str, precision: str) -> None:
    """Sets what `fp32_precision` returns."""
    torch._C._set_fp32_precision_setter("cuda", layer, precision)
