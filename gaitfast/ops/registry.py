"""Registration of the ops with torch.library."""

from collections.abc import Callable
from typing import Any

import torch

_library = torch.library.Library("gaitfast", "FRAGMENT")


def register(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    autograd: Callable[..., Any] | None = None,
    *,
    replays_graphs: bool = False,
) -> Any:
    """Define `gaitfast::<schema>` and return the op.

    `autograd` takes the op's arguments and applies an `autograd.Function` that calls the op. It stands in for
    `register_autograd`, whose handling of tensor lists takes longer than our GPU kernels do. Without it the
    outputs are constants. An op that `replays_graphs` keeps buffers between calls, which the compiler's own
    CUDA graphs forbid, so it is left out of those.
    """
    name = schema.partition("(")[0]
    tags = [torch.Tag.pt2_compliant_tag, *([torch.Tag.cudagraph_unsafe] if replays_graphs else [])]
    _library.define(schema, tags=tuple(tags))
    op = getattr(torch.ops.gaitfast, name).default

    def with_autograd(*args: Any) -> Any:
        if autograd is not None and torch.is_grad_enabled() and torch._C._any_requires_grad(*args):
            return autograd(*args)
        with torch._C._AutoDispatchBelowAutograd():
            return op(*args)

    _library.impl(name, kernel, "CompositeExplicitAutograd")
    _library.impl(name, with_autograd, "Autograd")
    torch.library.register_fake(op, fake, lib=_library)
    return op
