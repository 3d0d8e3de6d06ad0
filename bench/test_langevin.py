from collections.abc import Callable

import pytest

from bench.peers.langevin import make_problem, pytorch_peers
from bench.peers.styles import fastest
from gaitfast import ops
from gaitfast.core.devices import autocast

STEPS = 20


@pytest.mark.parametrize(("precision", "target"), [("float32", 3), ("bfloat16", 2)])
def test_langevin(race: Callable[..., None], precision: str, target: float) -> None:
    """11 views × 32 chains at the paper's widths. Our time includes packing the weights."""
    problem = make_problem()
    with autocast(problem.z.device, precision):
        peers = fastest(pytorch_peers(problem, STEPS), steps=1)
        race(lambda: ops.langevin(*problem, steps=STEPS), peers, target=target)


def test_langevin_one_probe(race: Callable[..., None]) -> None:
    problem = make_problem(views=1, chains=1)
    race(lambda: ops.langevin(*problem, steps=STEPS), pytorch_peers(problem, STEPS), target=4)
