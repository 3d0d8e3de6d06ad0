"""Sizes that the kernels weren't tuned on. `-m "not sweep"` leaves them out."""

from collections.abc import Callable, Iterator

import pytest
import torch

from bench.peers.conv import Layer, contenders
from bench.peers.langevin import make_problem, pytorch_peers
from gaitfast import ops

pytestmark = pytest.mark.sweep

# Views, chains, and widths down to the image's channels: four make 32 pixels, and six 128.
CHAINS = [
    (1, 1, (40, 20, 10, 1)),
    (2, 3, (250, 125, 61, 33, 3)),
    (1, 2, (128, 64, 32, 16, 8, 3)),
    (3, 17, (128, 64, 32, 16, 1)),
    (1, 50, (97, 49, 23, 11, 5, 1)),
    (1, 130, (200, 100, 50, 3)),
    (1, 1000, (64, 32, 16, 1)),
]
LAYERS = [
    Layer(1, 24, 3, 64, 64),
    Layer(1, 96, 48, 33, 47),
    Layer(2, 300, 170, 3, 3),
    Layer(7, 10, 6, 16, 16),
    Layer(100, 33, 17, 9, 5),
    Layer(1000, 8, 1, 16, 16),
]


@pytest.fixture(params=[1, 2], ids="{}-threads".format, autouse=True)
def threads(request: pytest.FixtureRequest) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def brief(pytestconfig: pytest.Config, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(pytestconfig.option, "race_seconds", pytestconfig.option.race_seconds / 8)


@pytest.mark.parametrize(
    "case", CHAINS, ids=lambda case: f"{case[0]}x{case[1]}-{'.'.join(map(str, case[2]))}"
)
def test_langevin_sweep(race: Callable[..., None], case: tuple[int, int, tuple[int, ...]]) -> None:
    views, chains, widths = case
    problem = make_problem(views, chains, widths=widths, components=37)
    race(lambda: ops.langevin(*problem, steps=3), pytorch_peers(problem, 3), target=1)


@pytest.mark.parametrize("layer", LAYERS, ids=str)
@pytest.mark.parametrize("name", ["conv_down", "conv_up"])
def test_conv_sweep(race: Callable[..., None], name: str, layer: Layer) -> None:
    race(*contenders(name, layer), target=1)
