from collections.abc import Iterator

import pytest
import torch


@pytest.fixture(autouse=True)
def gpu() -> Iterator[None]:
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.backends.cudnn.benchmark = True
    yield
    torch.backends.cudnn.benchmark = False
