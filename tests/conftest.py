import importlib.util
import os

import pytest
import torch

import gaitfast

if sanitized := os.environ.get("GAITFAST_TEST_SANITIZED"):  # the folder of another build of the C++ module
    gaitfast.__path__.insert(0, sanitized)

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def use_tritons_interpreter():
    os.environ["TRITON_INTERPRET"] = "1"
    from triton import language
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    # It gives a comparison the type of its operands, and since 3.9 refuses the mask that a scalar one makes.
    def splat(builder, block, value, original=InterpreterBuilder.create_splat):
        return original(
            builder, block, TensorHandle(value.data, language.int1) if value.data.dtype == bool else value
        )

    InterpreterBuilder.create_splat = splat


# Without a GPU the Triton kernels run in the interpreter, which has to be chosen before they are imported.
if not torch.cuda.is_available() and importlib.util.find_spec("triton"):
    use_tritons_interpreter()

# Parallel test workers share the cores, and OpenMP's threads spin while they wait for one.
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    torch.set_num_threads(max(1, torch.get_num_threads() // int(workers)))
    os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())  # for the processes that tests start


def pytest_addoption(parser):
    parser.addoption(
        "--large", action="store_true", help="also run the tests that are slow or need 10 GB of memory"
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("large") and not item.config.getoption("large"):
        pytest.skip("needs --large")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
