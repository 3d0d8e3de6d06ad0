import json

import pytest
import torch

from gaitfast import ops
from gaitfast.ops import backend, kernel_trials, worker
from gaitfast.ops.verdicts import verdicts


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """A GPU that has had no trial. Without one the CPU stands in, through Triton's interpreter."""
    pytest.importorskip("triton")
    monkeypatch.setenv("GAITFAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(backend, "_forced", None)
    if not torch.cuda.is_available():
        monkeypatch.setattr(backend, "INSTRUCTION_SETS", ("triton",))
    verdicts.cache_clear()
    ops.release_memory()
    with kernel_trials.computing_in("float32", "cpu"):
        yield torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    verdicts.cache_clear()
    ops.release_memory()


@pytest.fixture
def calls(monkeypatch):
    """Brings the workers' checks into this process, where a test can spoil them, and lists them."""
    made = []

    def call(self, function, *arguments):
        made.append(arguments)
        with ops.use_backend("triton"):
            return worker.answer(function, *json.loads(json.dumps(arguments)))

    monkeypatch.setattr(worker.Worker, "call", call)
    monkeypatch.setattr(kernel_trials, "_REPEATS", {"cpu": 1, "cuda": 1})
    monkeypatch.setattr(kernel_trials, "_FRAMES", 2)
    monkeypatch.setattr(kernel_trials, "clock", lambda: 0.0)  # a tie goes to the kernel
    return made
