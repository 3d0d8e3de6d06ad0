from collections.abc import Callable

import pytest
import torch

from bench.peers.gpu import graphed_chain
from bench.peers.langevin import make_problem, pytorch_chain
from gaitfast import ops

STEPS = 20
PAPER = (512, 256, 128, 64, 1)


@pytest.mark.parametrize(
    ("views", "chains", "widths", "precision", "target"),
    [
        pytest.param(11, 32, PAPER, "float32", 2, id="paper-float32"),
        pytest.param(11, 32, PAPER, "float16", 2, id="paper-float16"),
        pytest.param(11, 32, PAPER, "bfloat16", 2, id="paper-bfloat16"),
        pytest.param(1, 1, PAPER, "float32", None, id="one-probe-float32"),
        pytest.param(1, 1000, PAPER, "float16", None, id="1000-probes-float16"),
        pytest.param(3, 50, (200, 90, 40, 3), "float32", None, id="odd-widths-float32"),
    ],
)
def test_gpu_langevin(
    race: Callable[..., None],
    views: int,
    chains: int,
    widths: tuple[int, ...],
    precision: str,
    target: int | None,
) -> None:
    problem, dtype = make_problem(views, chains, widths=widths, device="cuda"), getattr(torch, precision)
    autocast = torch.autocast("cuda", dtype, enabled=dtype != torch.float32)
    peers = {
        "eager": autocast(pytorch_chain(problem, STEPS)),
        "graph": graphed_chain(problem, STEPS, dtype, grouped=False, compiled=False),
        "compiled graph": graphed_chain(problem, STEPS, dtype, grouped=False, compiled=True),
    }
    if views > 1:
        peers["grouped compiled graph"] = graphed_chain(problem, STEPS, dtype, grouped=True, compiled=True)
    race(autocast(lambda: ops.langevin(*problem, steps=STEPS)), peers, target=target)
