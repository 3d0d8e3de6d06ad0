from torch import Tensor
from torch.nn import functional


def conv_down(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.conv2d(x, weight, bias, stride=2, padding=1)


def conv_up(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.conv_transpose2d(x, weight, bias, stride=2, padding=1)
