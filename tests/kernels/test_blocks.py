"""Paths of the Triton launch code that small problems don't reach by themselves."""

import pytest
import torch

from gaitfast import ops
from gaitfast.ops.kernel_trials import computing_in
from tests.ops.problems import chains, clips, generator
from tests.ops.test_langevin import movement_error
from tests.ops.test_lstm import errors

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def on_triton():
    with ops.use_backend("triton"), computing_in("float32", DEVICE):
        yield


def test_chains_in_several_blocks(monkeypatch):
    monkeypatch.setattr("gaitfast.kernels.langevin._BLOCK_ACTIVATIONS", 1000)
    z, generators, targets = chains([generator([5, 8, 1])], 7, DEVICE)
    assert movement_error(z, generators, targets, torch.rand_like(targets), steps=2, seed=1) < 2e-5


@pytest.mark.parametrize("rank", range(3))
def test_every_candidate_tile(monkeypatch, rank):
    monkeypatch.setattr("gaitfast.kernels.tiles._MANY_IMAGES", 2)
    monkeypatch.setattr("gaitfast.kernels.tiles._choose", lambda _, tiles, chosen: tiles[rank % len(tiles)])
    ops.release_memory()
    problem = chains([generator([5, 128, 128, 40, 1])], 3 if rank < 2 else 1, DEVICE)
    assert movement_error(*problem, steps=1, noise=0.0, seed=1) < 2e-5
    assert errors("lstm_identity_loss", *clips(3, 2, 5, 20, 2, 11, DEVICE)).max() < 1e-5
    ops.release_memory()


def test_logits_in_several_blocks(monkeypatch):
    monkeypatch.setattr("gaitfast.kernels.lstm._BLOCK_LOGITS", 32 * 2064)
    assert errors("lstm_identity_loss", *clips(3, 3, 5, 7, 1, 2050, DEVICE)).max() < 1e-5


def test_rounding_to_tf32_is_close_and_keeps_nan(monkeypatch):
    for module in ("langevin", "lstm"):
        monkeypatch.setattr(f"gaitfast.kernels.{module}.dot_mode", lambda *_: "tf32")
    assert 1e-5 < errors("lstm_identity_loss", *clips(3, 3, 5, 7, 2, 11, DEVICE)).max() < 2e-3
    z, generators, targets = chains([generator([5, 8, 1], lambda width: [])], 2, DEVICE)
    assert 1e-5 < movement_error(z, generators, targets, steps=1, noise=0.0, seed=1) < 2e-3
    targets.view(torch.int32)[0, 1, 0, 0, 0] = 0x7FFFFFFF  # the NaN that a GPU makes
    assert ops.langevin(z, generators, targets, steps=1).isnan().all(1).tolist() == [False, True]
