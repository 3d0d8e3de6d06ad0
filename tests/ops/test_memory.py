import copy
import pickle

import torch

from gaitfast import ops
from gaitfast.ops import backend
from gaitfast.ops.cpu import memory

LARGE = (4, 64, 64, 64)


def test_a_block_is_recycled_only_after_its_last_view():
    ops.release_memory()
    view = memory.empty(LARGE)[:1]
    address, other = view.data_ptr(), memory.empty(LARGE)
    assert other.data_ptr() != address
    del view
    assert memory.empty(LARGE).data_ptr() == address


def test_releasing_memory_leaves_live_results():
    result = memory.empty(LARGE).fill_(3)
    ops.release_memory()
    assert result.eq(3).all()


def test_a_large_result_is_an_ordinary_tensor():
    x, weight = torch.randn(4, 3, 128, 128), torch.randn(64, 3, 4, 4, requires_grad=True)
    result = ops.conv_down(x, weight).relu_()
    result.sum().backward()
    assert result.shape == LARGE and result.is_contiguous() and weight.grad.any()
    for duplicate in (copy.deepcopy(result.detach()), pickle.loads(pickle.dumps(result.detach()))):
        assert torch.equal(duplicate, result)


def test_autograd_adds_a_second_gradient_to_a_large_one_in_place():
    x, weight = torch.randn(LARGE, requires_grad=True), torch.randn(2, 64, 4, 4)
    addresses, shared = [], x * 1
    shared.register_hook(lambda grad: addresses.append(grad.data_ptr()))
    with ops.use_backend(backend.INSTRUCTION_SETS[-1]):
        branches = [ops.conv_down(shared, weight) for _ in range(2)]
        for branch in branches:
            branch.grad_fn.register_hook(lambda grads, _: addresses.append(grads[0].data_ptr()))
        sum(branches).sum().backward()
    assert addresses[-1] in addresses[:-1]
