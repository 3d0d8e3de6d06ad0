"""Each race is run as plain calls from Python, and with every contender captured whole in a CUDA graph."""

from collections.abc import Callable

import pytest
import torch

from bench.peers import lstm
from bench.peers.gpu import Work, graphed, persistent_cudnn_step
from gaitfast import ops

PAPER = (32, 20, 74)
pytestmark = pytest.mark.parametrize("wrap", [lambda work: work, graphed], ids=["called", "captured"])


@pytest.mark.parametrize(
    ("sizes", "precision"),
    [
        pytest.param(PAPER, "float32", id="paper-float32"),
        pytest.param(PAPER, "float16", id="paper-float16"),
        pytest.param((32, 100, 5153), "float32", id="long-float32"),
        pytest.param((256, 30, 500), "float32", id="256-clips-float32"),
    ],
)
def test_gpu_lstm_loss(
    race: Callable[..., None], wrap: Callable[[Work], Work], sizes: tuple[int, int, int], precision: str
) -> None:
    problem, dtype = lstm.make_problem(*sizes, "cuda"), getattr(torch, precision)
    peers = {name: wrap(peer) for name, peer in lstm.loss_peers(problem, dtype).items()}
    race(
        wrap(lstm.training_step(ops.lstm_identity_loss, problem, dtype)), peers, 2 if sizes == PAPER else None
    )


def test_gpu_lstm_loss_against_persistent_cudnn(
    race: Callable[..., None], wrap: Callable[[Work], Work]
) -> None:
    problem = lstm.make_problem(*PAPER, "cuda")
    ours = lstm.training_step(ops.lstm_identity_loss, problem, torch.float16)
    race(wrap(ours), {"persistent cuDNN": wrap(persistent_cudnn_step(problem))}, 1)


def test_gpu_lstm_feature(race: Callable[..., None], wrap: Callable[[Work], Work]) -> None:
    problem = lstm.make_problem(*PAPER, "cuda")
    peers = {name: wrap(peer) for name, peer in lstm.feature_peers(problem, torch.float32).items()}
    race(wrap(lstm.inference(ops.lstm_gait_feature, problem, torch.float32)), peers, 2)
