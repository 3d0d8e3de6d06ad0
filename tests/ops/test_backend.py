import pytest
import torch

from gaitfast import ops
from gaitfast.ops import backend

CPU = torch.device("cpu")


@pytest.fixture
def intel_with_amx(monkeypatch):
    monkeypatch.setattr(backend, "INSTRUCTION_SETS", ("portable", "avx512bf16"))
    monkeypatch.setattr(backend, "_forced", None)
    monkeypatch.setattr(backend, "_HAS_AMX", True)
    monkeypatch.setattr(backend, "_HAS_FAST_BFLOAT16", False)


def test_amx_takes_large_bfloat16_batches_only(intel_with_amx):
    assert not backend.prefers_reference(CPU, 32)
    with torch.autocast("cpu", torch.bfloat16):
        assert backend.prefers_reference(CPU, 32)
        assert not backend.prefers_reference(CPU, 1)
        assert backend.operand_dtype(CPU) == torch.float32


def test_an_untuned_processor_takes_pytorch(monkeypatch):
    monkeypatch.setattr(backend, "INSTRUCTION_SETS", ("portable",))
    monkeypatch.setattr(backend, "_forced", None)
    assert backend.prefers_reference(CPU, 1)


def test_a_forced_back_end_is_honoured(intel_with_amx):
    with torch.autocast("cpu", torch.bfloat16), ops.use_backend("portable"):
        assert not backend.prefers_reference(CPU, 32)
    with ops.use_backend("reference"):
        assert backend.prefers_reference(CPU, 1)
