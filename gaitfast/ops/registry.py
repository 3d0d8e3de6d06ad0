"""Registers the ops with torch.library, and gives each of them every derivative that PyTorch has.

A kernel computes a value and, at most, an ordinary gradient. Whatever else is asked (gradients of gradients,
batched gradients, forward mode, torch.func) is answered by the op's reference, in plain PyTorch.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gaitfast.ops import torch_private

_library = torch.library.Library("gaitfast", "FRAGMENT")

_Lengths = list[int | None] | None  # of each argument that is a list; None for an op without lists of tensors


class _Rule(NamedTuple):
    op: Any
    reference: Callable[..., Any]
    backward: Callable[..., Sequence[Any]]
    backward_is_differentiable: bool


def _splice(args: Sequence[Any], lengths: _Lengths) -> list[Any]:
    """Opens the lists, since autograd sees no tensor inside one."""
    if lengths is None:
        return list(args)
    flat: list[Any] = []
    for arg, length in itertools.zip_longest(args, lengths):
        flat += [arg] if length is None else arg or [None] * length
    return flat


def _regroup(flat: Sequence[Any], lengths: _Lengths) -> list[Any]:
    """Undoes `_splice`."""
    if lengths is None:
        return list(flat)
    items = iter(flat)
    return [next(items) if length is None else list(itertools.islice(items, length)) for length in lengths]


def pull_back(function: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor) -> Sequence[Tensor]:
    """The gradients of `function(*inputs)`, given that of its result. They have a graph in grad mode."""
    if torch_private.in_transform():
        return torch.func.vjp(function, *inputs)[1](grad)
    if torch.compiler.is_dynamo_compiling():  # compiled in pieces, the aliases would lose their graph
        return torch.compiler.disable(pull_back)(function, inputs, grad)
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Through aliases: an input may have hooks, be given twice, or be computed from another.
        aliases = [x.view_as(x).requires_grad_() for x in inputs]
        return torch.autograd.grad(function(*aliases), aliases, grad, create_graph=create_graph)


def _reference_gradients(
    rule: _Rule, grad: Tensor, flat: list[Any], lengths: _Lengths, places: list[int]
) -> Sequence[Tensor]:
    def compute(*inputs: Tensor) -> Tensor:
        replaced = dict(enumerate(flat)) | dict(zip(places, inputs, strict=True))
        return rule.reference(*_regroup(list(replaced.values()), lengths))[0]

    return pull_back(compute, [flat[place] for place in places], grad)


class _Differentiated(torch.autograd.Function):
    """Stands in for `register_autograd`, whose handling of lists takes longer than our GPU kernels do."""

    @staticmethod
    def forward(ctx: Any, rule: _Rule, lengths: _Lengths, *flat: Any) -> Any:
        with torch_private.below_autograd():
            outputs = rule.op(*_regroup(flat, lengths))
        kept = outputs[1:] if isinstance(outputs, tuple) else ()
        ctx.rule, ctx.lengths = rule, lengths
        ctx.others = [None if isinstance(arg, Tensor) else arg for arg in flat]
        ctx.save_for_backward(*[arg if isinstance(arg, Tensor) else None for arg in flat], *kept)
        if kept:
            ctx.mark_non_differentiable(*kept)
            ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        rule, lengths, saved, needs = ctx.rule, ctx.lengths, ctx.saved_tensors, ctx.needs_input_grad[2:]
        flat = [other if x is None else x for x, other in zip(saved, ctx.others, strict=False)]
        if grad is None:
            return (None,) * (2 + len(flat))
        gradients: list[Tensor | None] = []
        if not (
            (torch.is_grad_enabled() and not rule.backward_is_differentiable)
            or torch_private.is_batched_gradient(grad)
            or torch_private.in_transform()
            or torch_private.in_forward_mode()
        ):
            args = *_regroup(flat, lengths), *saved[len(flat) :]
            gradients = _splice(rule.backward(grad, _regroup(needs, lengths), *args), lengths)
        gradients += [None] * (len(flat) - len(gradients))
        if places := [place for place, need in enumerate(needs) if need and gradients[place] is None]:
            found = _reference_gradients(rule, grad, flat, lengths, places)
            for place, gradient in zip(places, found, strict=True):
                gradients[place] = gradient
        return None, None, *gradients


def register(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    *,
    reference: Callable[..., Any] | None = None,
    backward: Callable[..., Sequence[Any]] | None = None,
    backward_is_differentiable: bool = False,
    replays_graphs: bool = False,
) -> Any:
    """Define `gaitfast::<schema>` and return the op.

    Args:
        schema: its first output is the result. Any others are constants, which `backward` receives.
        kernel: computes the outputs.
        fake: makes empty outputs of the right shapes and strides.
        reference: computes the result from the op's arguments in plain PyTorch, with autocast off. It may
            leave out the other outputs. An op without one has no derivative, like `detach`.
        backward: `backward(grad, needs, *arguments, *other outputs)` gives the ordinary gradients of the
            first few arguments, through ops of its own. `needs` says which are wanted. Any wanted one that it
            leaves out or gives as None comes from the reference.
        backward_is_differentiable: every op that `backward` calls has a reference, so it can build a graph.
        replays_graphs: the op keeps buffers between calls, which the compiler's own CUDA graphs forbid.
    """
    name = schema.partition("(")[0]
    tags = [torch.Tag.pt2_compliant_tag, *([torch.Tag.cudagraph_unsafe] if replays_graphs else [])]
    _library.define(schema, tags=tuple(tags))
    op = getattr(torch.ops.gaitfast, name).default
    has_lists = "Tensor[]" in schema
    output_count = schema.partition("->")[2].count("Tensor")

    def reference_outputs(*args: Any) -> tuple[Tensor, ...]:
        assert reference is not None
        with torch.autocast(next(arg for arg in args if isinstance(arg, Tensor)).device.type, enabled=False):
            outputs = reference(*args)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return *outputs, *(outputs[0].new_empty(0) for _ in range(output_count - len(outputs)))

    def through_reference(*args: Any) -> Any:
        outputs = reference_outputs(*args)
        return outputs if output_count > 1 else outputs[0]

    rule = _Rule(op, reference_outputs, backward or (lambda *_: ()), backward_is_differentiable)

    def with_autograd(*args: Any) -> Any:
        if reference is not None:
            if torch_private.in_forward_mode():
                return through_reference(*args)
            if torch.is_grad_enabled() and torch_private.any_requires_grad(args):
                lengths = [len(arg) if isinstance(arg, list) else None for arg in args] if has_lists else None
                return _Differentiated.apply(rule, lengths, *_splice(args, lengths))
        with torch_private.below_autograd():
            return op(*args)

    _library.impl(name, kernel, "CompositeExplicitAutograd")
    _library.impl(name, with_autograd, "Autograd")
    if reference is not None:
        _library.impl(name, through_reference, torch_private.TRANSFORMS_KEY)
    torch.library.register_fake(op, fake, lib=_library)
    return op
