"""Each of PyTorch's private names still does what gaitfast takes it to do."""

from pathlib import Path

import pytest
import torch
from torch import func, nn
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

from gaitfast import ops
from gaitfast.ops import torch_private
from tests.ops.problems import clips


def seen_in_backward(observe, **options):
    x, seen = torch.ones(2, requires_grad=True), []
    y = x * 2
    y.register_hook(lambda grad: seen.append(observe(grad)))
    torch.autograd.grad(y, x, torch.eye(2) if "is_grads_batched" in options else torch.ones(2), **options)
    return seen[0]


def test_batch_norm_is_the_base_of_every_kind():
    assert all(issubclass(kind, torch_private.BatchNorm) for kind in (nn.BatchNorm1d, nn.SyncBatchNorm))


def test_any_requires_grad_looks_into_lists():
    assert torch_private.any_requires_grad((1, [torch.ones(1, requires_grad=True)]))
    assert not torch_private.any_requires_grad((None, torch.ones(1), [2]))


def test_below_autograd_records_no_graph():
    x = torch.ones(1, requires_grad=True)
    with torch_private.below_autograd():
        assert not (x * 2).requires_grad


def test_transforms_are_noticed_and_dispatched_first():
    library = torch.library.Library("gaitfast_test", "FRAGMENT")
    library.define("probe(Tensor x) -> Tensor")
    library.impl("probe", lambda x: x * 2, "CPU")
    library.impl("probe", lambda x: x * (3 + torch_private.in_transform()), torch_private.TRANSFORMS_KEY)
    probe = torch.ops.gaitfast_test.probe
    assert probe(torch.ones(())) == 2 and not torch_private.in_transform()
    assert func.grad(probe)(torch.ones(())) == func.vmap(probe)(torch.ones(1)) == 4


def test_forward_mode_is_noticed():
    with forward_ad.dual_level():
        assert torch_private.in_forward_mode()
    assert not torch_private.in_forward_mode()


def test_batched_gradients_are_noticed():
    assert seen_in_backward(torch_private.is_batched_gradient, is_grads_batched=True)
    assert not seen_in_backward(torch_private.is_batched_gradient)


def test_values_are_listed_under_transforms():
    seen = []
    func.vmap(func.grad(lambda x: seen.append(torch_private.list_values(x)) or x))(torch.arange(2.0))
    assert seen == [[0, 1]]
    with FakeTensorMode():
        assert torch_private.list_values(torch.ones(2)) == []


@pytest.mark.parametrize("retained", [True, False])
def test_the_last_backward_pass_is_known(retained):
    assert seen_in_backward(lambda _: torch_private.is_last_backward(), retain_graph=retained) != retained


def test_gradients_are_copied_where_the_last_pass_is_not_known(monkeypatch):
    monkeypatch.delattr(torch._C._autograd, "_get_current_graph_task_keep_graph")
    features, *rest = clips(3, 2, 5, 7, 1, 11)
    loss = ops.lstm_identity_loss(features, *rest)
    (once,) = torch.autograd.grad(loss, features, retain_graph=True)
    assert torch.equal(once.mul_(2), 2 * torch.autograd.grad(loss, features)[0])


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_every_kind_of_hook_is_noticed(kind, monkeypatch):
    monkeypatch.setattr(nn.modules.module, "_global_is_full_backward_hook", None)
    module = nn.ReLU()
    for owner, prefix in ((module, "register"), (nn.modules.module, "register_module")):
        with getattr(owner, f"{prefix}_{kind}_hook")(print):
            assert torch_private.has_hooks(module)
        assert not torch_private.has_hooks(module)


def test_own_parameters():
    linear = nn.Linear(1, 1)
    assert list(map(id, torch_private.own_parameters(linear))) == list(map(id, linear.parameters()))


def test_overridden_functions_are_noticed():
    class Subclass(torch.Tensor):
        pass

    plain = (nn.Parameter(torch.ones(1)), None)
    assert not torch_private.overrides_functions(plain)
    assert torch_private.overrides_functions([torch.ones(1).as_subclass(Subclass)])
    with torch.device("cpu"):
        assert not torch_private.overrides_functions(plain)
        with torch.overrides.BaseTorchFunctionMode():
            assert torch_private.overrides_functions(plain)


def test_a_constant_function_is_not_traced():
    untraceable = torch_private.compiled_as_constant(lambda: len(Path(__file__).read_text()))
    run = torch.compile(lambda x: x * untraceable(), fullgraph=True, backend="eager")
    assert run(torch.ones(())) == untraceable()


def test_copy_all():
    destinations = [torch.zeros(1), torch.zeros(2)]
    torch_private.copy_all(destinations, [torch.ones(1), torch.ones(2)])
    assert torch.cat(destinations).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_current_stream():
    with torch.cuda.stream(stream := torch.cuda.Stream(0)):
        assert torch_private.current_stream(0) == stream.cuda_stream


def test_fp32_precision_is_the_public_switch():
    for precision in ("tf32", "ieee"):  # a fixture restores it
        torch_private.set_fp32_precision("conv", precision)
        assert torch_private.fp32_precision("conv") == torch.backends.cudnn.conv.fp32_precision == precision
