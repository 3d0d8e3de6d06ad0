"""Every way in which PyTorch differentiates or hooks a call, and the problems that each way is tried on.

To add an op, add a function that makes its `Problem` to `PROBLEMS` in test_derivatives.py.
"""

import copy
import warnings
from functools import partial

import torch
from torch import func, nn
from torch.autograd import forward_ad, functional
from torch.nn.modules import module as all_modules
from torch.nn.utils import parametrize
from torch.utils import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from tests.ops.problems import relative_error


class Problem(nn.Module):
    """`op(x, *arguments, **options)` and its reference. Floating tensors among `arguments` are parameters."""

    def __init__(self, op, reference, x, *arguments, **options):
        super().__init__()
        self.op, self.reference, self.x, self.options, self.count = op, reference, x, options, len(arguments)
        for index, argument in enumerate(arguments):
            is_parameter = isinstance(argument, torch.Tensor) and argument.is_floating_point()
            setattr(self, f"argument{index}", nn.Parameter(argument) if is_parameter else argument)

    def forward(self, x):
        y = self.op(x, *(getattr(self, f"argument{index}") for index in range(self.count)), **self.options)
        return y + x.square().mean()  # so that an op without derivatives can go through every way too


def mix(y):
    """A scalar whose gradient differs from element to element, and depends on `y`."""
    return (y * torch.linspace(-1, 2, y.numel(), dtype=y.dtype).view(y.shape) + y.square() / 4).sum()


def pattern(tensor):
    return torch.arange(tensor.numel(), dtype=tensor.dtype).view(tensor.shape).sin() + 0.3


def as_function(model, x):
    """The model as a function of x and every parameter, and their values."""
    names = [name for name, _ in model.named_parameters()]

    def function(x, *parameters):
        buffers = {
            name: buffer + 0 * x.detach().sum().to(buffer.dtype) for name, buffer in model.named_buffers()
        }
        return func.functional_call(model, dict(zip(names, parameters, strict=True)) | buffers, (x,))

    return function, tuple(tensor.detach() for tensor in (x, *model.parameters()))


def along_two_lines(model, x):
    """The same as a function of two numbers, which move x and the parameters: a small Jacobian."""
    function, (x, *parameters) = as_function(model, x)

    def moved(t):
        y = function(x + t[0] * pattern(x), *(tensor + t[1] * pattern(tensor) for tensor in parameters))
        return torch.stack([mix(y), y.sum()])

    return moved, x.new_zeros(2)


def gradients(loss, model, x, *grads, **options):
    found = torch.autograd.grad(loss, [x, *model.parameters()], *grads, allow_unused=True, **options)
    return [gradient for gradient in found if gradient is not None]


def ordinary(model, x, run=None):
    y = (model if run is None else run)(x)
    mix(y).backward()
    return [y, *(tensor.grad for tensor in (x, *model.parameters()) if tensor.grad is not None)]


def penalty(model, x, run=None):
    loss = mix((model if run is None else run)(x))
    first = gradients(loss, model, x, create_graph=True)
    return gradients(loss + sum(gradient.square().sum() for gradient in first), model, x)


def third_order(model, x):
    found = [model(x)]
    for _ in range(3):
        found = gradients(sum(map(mix, found)), model, x, create_graph=True)
    return found


def input_from_parameters(model, x):
    return penalty(model, x, lambda x: model(x * (1 + sum(p.mean() for p in model.parameters()))))


def retained(model, x):
    y = model(x)
    y.sum().backward(retain_graph=True)
    for tensor in (x, *model.parameters()):
        if tensor.grad is not None:
            tensor.grad.mul_(3)
    return ordinary(model, x, lambda _: y)


def batched_gradients(model, x):
    y = model(x)
    return gradients(y, model, x, torch.stack([pattern(y), torch.ones_like(y)]), is_grads_batched=True)


def transformed_backward(transform, model, x):
    y = model(x)
    return transform(lambda grad: gradients(y, model, x, grad, retain_graph=True), pattern(y))


def dual_backward(backward, grad):
    with forward_ad.dual_level():
        return [forward_ad.unpack_dual(g).tangent for g in backward(forward_ad.make_dual(grad, 2 - grad))]


def dual(model, x):
    function, inputs = as_function(model, x)
    with forward_ad.dual_level():
        return list(forward_ad.unpack_dual(function(*(forward_ad.make_dual(t, pattern(t)) for t in inputs))))


def product(kind, model, x):
    function, inputs = as_function(model, x)
    return kind(lambda *inputs: mix(function(*inputs)), inputs, tuple(map(pattern, inputs)))[1]


def func_grad(model, x):
    function, inputs = as_function(model, x)
    return func.grad(lambda inputs: mix(function(*inputs)))(inputs)


def func_vjp(model, x):
    function, inputs = as_function(model, x)
    y, pull_back = func.vjp(function, *inputs)
    return pull_back(pattern(y))


def mapped(transform, model, x):
    """Over two inputs and two sets of parameters. The reference loops, since nn.LSTM has no rule for vmap."""
    function, inputs = as_function(model, x)
    stacks = [torch.stack([tensor, tensor + pattern(tensor) / 8]) for tensor in inputs]
    if model.op is model.reference:
        return torch.stack([transform(function)(*example) for example in zip(*stacks, strict=True)])
    return func.vmap(transform(function))(*stacks)


def small(derive, model, x):
    return derive(*along_two_lines(model, x))


def forward_jacobian(model, x):
    """The reference goes backward, since nn.LSTM can't do this."""
    options = {} if model.op is model.reference else {"vectorize": True, "strategy": "forward-mode"}
    return functional.jacobian(*along_two_lines(model, x), **options)


def func_hessian(model, x):
    """The reference goes backward twice: forward over backward, PyTorch's batch norm isn't even symmetric."""
    function, t = along_two_lines(model, x)
    if model.op is model.reference:
        return functional.hessian(first(function), t)
    return func.hessian(first(function))(t)


def saved_elsewhere(way, model, x):
    with torch.autograd.graph.saved_tensors_hooks(lambda t: [t.detach().clone()], lambda box: box[0]):
        return way(model, x)


def checkpointed(way, model, x, **options):
    return way(model, x, partial(checkpoint.checkpoint, model, **options))


def tensor_hooks(model, x):
    for tensor in (x, *model.parameters()):
        tensor.register_hook(lambda grad: None if grad is None else 2 * grad)
    return penalty(model, x)


def scaled(values):
    if isinstance(values, tuple):
        return tuple(map(scaled, values))
    return values * 1.25 if isinstance(values, torch.Tensor) else values


def hooked(method, hook, **options):
    """The hook on one module at a time, containers too."""

    def way(model, x):
        results = []
        for index in range(1, len(list(model.modules()))):
            twin = copy.deepcopy(model)
            getattr(list(twin.modules())[index], method)(hook, **options)
            results.append(ordinary(twin, x.detach().requires_grad_()))
        return [ordinary(model, x), results]

    return way


def hooked_globally(register, hook):
    def way(model, x):
        with register(hook):
            return ordinary(model, x)

    return way


class Scaled(nn.Module):
    def forward(self, weight):
        return scaled(weight)


def parametrised(model, x):
    for module in list(model.modules()):
        for name, _ in list(module.named_parameters(recurse=False))[:1]:
            parametrize.register_parametrization(module, name, Scaled())
    return ordinary(model, x)


LAYERS = (torch.conv2d, torch.conv_transpose2d, torch.lstm, nn.functional.linear, nn.functional.batch_norm)


class ScalingLayers(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return scaled(result) if function in LAYERS else result


def inside(block, way, model, x):
    with block():
        return way(model, x)


def compiled(way, model, x, **options):
    """The reference runs as it is."""
    if model.op is model.reference:
        return way(model, x, model)
    torch.compiler.reset()
    with torch._dynamo.config.patch(allow_rnn=True):
        return way(model, x, torch.compile(model, fullgraph=True, **options))


def compiled_transform(transform, model, x):
    function, t = along_two_lines(model, x)
    if model.op is model.reference:
        return transform(function)(t)
    torch.compiler.reset()
    with torch._dynamo.config.patch(allow_rnn=True):
        return torch.compile(transform(function), fullgraph=True, backend="aot_eager")(t)


def compiled_backward(model, x):
    if model.op is model.reference:
        return ordinary(model, x)
    torch.compiler.reset()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        return ordinary(model, x)


def first(function):
    return lambda t: function(t)[0]


bfloat16 = partial(torch.autocast, "cpu", torch.bfloat16)
WAYS = {
    "backward": ordinary,
    "retain_graph": retained,
    "gradient penalty": penalty,
    "third order": third_order,
    "penalty with an input made of the parameters": input_from_parameters,
    "is_grads_batched": batched_gradients,
    "vmap of backward": partial(
        transformed_backward, lambda f, grad: func.vmap(f)(torch.stack([grad, 2 - grad]))
    ),
    "jvp of backward": partial(transformed_backward, lambda f, grad: func.jvp(f, (grad,), (2 - grad,))),
    "dual backward": partial(transformed_backward, dual_backward),
    "dual tensors": dual,
    "dual tensors under no_grad": partial(inside, torch.no_grad, dual),
    "hvp": partial(product, functional.hvp),
    "vhp": partial(product, functional.vhp),
    "jvp": partial(product, functional.jvp),
    "jacobian": partial(small, functional.jacobian),
    "vectorized jacobian": partial(small, partial(functional.jacobian, vectorize=True)),
    "forward jacobian": forward_jacobian,
    "hessian": partial(small, lambda f, t: functional.hessian(first(f), t)),
    "vectorized hessian": partial(small, lambda f, t: functional.hessian(first(f), t, vectorize=True)),
    "func.grad": func_grad,
    "func.vjp": func_vjp,
    "func.jvp": partial(product, func.jvp),
    "func.jacrev": partial(small, lambda f, t: func.jacrev(f)(t)),
    "func.jacfwd": partial(small, lambda f, t: func.jacfwd(f)(t)),
    "func.hessian": func_hessian,
    "func.vmap": partial(mapped, lambda f: f),
    "func.vmap of grad": partial(mapped, lambda f: func.grad(lambda *inputs: mix(f(*inputs)))),
    "reentrant checkpoint": partial(checkpointed, ordinary, use_reentrant=True),
    "checkpoint": partial(checkpointed, ordinary, use_reentrant=False),
    "checkpointed penalty": partial(checkpointed, penalty, use_reentrant=False),
    "saved tensor hooks": partial(saved_elsewhere, ordinary),
    "penalty with saved tensor hooks": partial(saved_elsewhere, penalty),
    "tensor hooks": tensor_hooks,
    "forward hook": hooked("register_forward_hook", lambda _, args, kwargs, y: scaled(y), with_kwargs=True),
    "forward pre-hook": hooked(
        "register_forward_pre_hook", lambda _, args, kwargs: (scaled(args), kwargs), with_kwargs=True
    ),
    "backward hook": hooked("register_full_backward_hook", lambda _, grads, __: scaled(grads)),
    "backward pre-hook": hooked("register_full_backward_pre_hook", lambda _, grads: scaled(grads)),
    "global forward hook": hooked_globally(
        all_modules.register_module_forward_hook, lambda _, __, y: scaled(y)
    ),
    "global forward pre-hook": hooked_globally(
        all_modules.register_module_forward_pre_hook, lambda _, args: scaled(args)
    ),
    "global backward hook": hooked_globally(
        all_modules.register_module_full_backward_hook, lambda _, grads, __: scaled(grads)
    ),
    "global backward pre-hook": hooked_globally(
        all_modules.register_module_full_backward_pre_hook, lambda _, grads: scaled(grads)
    ),
    "parametrisation": parametrised,
    "function mode": partial(inside, ScalingLayers, ordinary),
    "dispatch mode": partial(inside, partial(FlopCounterMode, display=False), ordinary),
    "autocast penalty": lambda model, x: penalty(model, x, bfloat16()(model)),
    "autocast dual tensors": partial(inside, bfloat16, dual),
    "compiled": partial(compiled, ordinary, backend="aot_eager"),
    "compiled autograd": compiled_backward,
    "compiled penalty": partial(compiled, penalty, backend="eager"),
    "compiled func.jacrev": partial(compiled_transform, func.jacrev),
    "compiled func.jacfwd": partial(compiled_transform, func.jacfwd),
}


def check(make_problem, way):
    """Holds the op against its reference in float64."""
    ours = make_problem()
    theirs = copy.deepcopy(ours).double()
    theirs.op = theirs.reference
    results = []
    for model, dtype in ((ours, torch.float32), (theirs, torch.float64)):
        torch.manual_seed(1)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*can't fuse")
            found = WAYS[way](model, model.x.detach().to(dtype).requires_grad_())
        results.append(torch.utils._pytree.tree_leaves(found))
    assert results[1]
    for value, expected in zip(*results, strict=True):
        assert relative_error(value, expected) < (0.1 if "autocast" in way else 1e-4)
