import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch

from bench.peers.lstm import feature_peers, inference, loss_peers, make_problem, training_step
from gaitfast import ops
from gaitfast.ops import reference

Race = Callable[..., None]


@pytest.mark.parametrize(
    ("clips", "frames", "classes", "precision", "target"),
    [
        (32, 20, 74, "float32", 1.4),
        (32, 20, 74, "bfloat16", 2.5),
        (4, 20, 74, "float32", 3),
        (32, 100, 5153, "float32", 2.5),
    ],
)
def test_lstm_loss(race: Race, clips: int, frames: int, classes: int, precision: str, target: float) -> None:
    problem, dtype = make_problem(clips, frames, classes, "cpu"), getattr(torch, precision)
    race(training_step(ops.lstm_identity_loss, problem, dtype), loss_peers(problem, dtype), target)


def test_lstm_feature_with_backward(race: Race) -> None:
    problem = make_problem(32, 20, 74, "cpu")
    ours = training_step(lambda x, lstm, *_: ops.lstm_gait_feature(x, lstm).sum(), problem, torch.float32)
    eager = training_step(lambda x, lstm, *_: lstm(x)[0].mean(1).sum(), problem, torch.float32)
    race(ours, {"eager": eager}, 1)


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("job", ["loss", "feature"])
@pytest.mark.parametrize(
    ("clips", "frames", "inputs", "hidden", "layers"),
    [
        (1, 20, 32, 256, 3),
        (1, 500, 32, 256, 3),
        (2, 3, 5, 8, 1),
        (7, 33, 45, 101, 2),
        (64, 50, 16, 24, 2),
        (256, 10, 32, 256, 3),
        (12, 16, 300, 1000, 1),
    ],
)
def test_lstm_sweep(
    race: Race, clips: int, frames: int, inputs: int, hidden: int, layers: int, job: str, precision: str
) -> None:
    problem = make_problem(clips, frames, 50, "cpu", inputs=inputs, hidden=hidden, layers=layers)
    dtype = getattr(torch, precision)
    if job == "loss":
        race(
            training_step(ops.lstm_identity_loss, problem, dtype),
            loss_peers(problem, dtype, compiled=False),
            1,
        )
    else:
        race(inference(ops.lstm_gait_feature, problem, dtype), feature_peers(problem, dtype), 1)


def _peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _step_megabytes(loss: Callable[..., torch.Tensor]) -> float:
    """How far one large step raises the peak resident memory, once a small one has loaded the code."""
    training_step(loss, make_problem(2, 2, 2, "cpu", hidden=8), torch.float32)()
    step = training_step(loss, make_problem(32, 100, 5153, "cpu"), torch.float32)
    before = _peak_megabytes()
    step()
    return _peak_megabytes() - before


def test_lstm_loss_memory(capsys: pytest.CaptureFixture[str]) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        ours, eager = pool.map(_step_megabytes, [ops.lstm_identity_loss, reference.lstm_identity_loss])
    with capsys.disabled():
        print(f"\nLSTM loss, 32 × 100 frames, 5,153 identities: peak {ours:.0f} MB, eager {eager:.0f} MB")
    assert ours < eager / 3
