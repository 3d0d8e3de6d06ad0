import importlib.util

import pytest
import torch

from gaitfast import ops
from gaitfast.ops.backend import INSTRUCTION_SETS
from gaitfast.ops.kernel_trials import computing_in


@pytest.fixture(params=INSTRUCTION_SETS)
def isa(request):
    """Runs the test on each instruction set of this machine."""
    with ops.use_backend(request.param):
        yield request.param


@pytest.fixture(params=[*INSTRUCTION_SETS, "triton"])
def device(request):
    """Runs the test on each back end, and gives the device for its tensors."""
    if request.param == "triton" and importlib.util.find_spec("triton") is None:
        pytest.skip("this build of torch has no Triton")
    with ops.use_backend(request.param):
        yield torch.device("cuda" if request.param == "triton" and torch.cuda.is_available() else "cpu")


@pytest.fixture(autouse=True)
def full_precision():
    with computing_in("float32", "cpu"):
        yield


@pytest.fixture(autouse=True)
def poisoned_buffers():
    """In deterministic mode torch.empty fills with NaN, which shows any read of memory that nothing wrote."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)
