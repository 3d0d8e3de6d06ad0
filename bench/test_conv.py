from collections.abc import Callable

import pytest

from bench.peers.conv import Layer, contenders

GAITNET = [Layer(640, 64, 3, 32, 16), Layer(640, 128, 64, 16, 8), Layer(640, 512, 256, 4, 2)]
MVGSR = [Layer(32, 512, 256, 4, 4), Layer(32, 64, 1, 32, 32)]


@pytest.mark.parametrize("layer", GAITNET, ids=str)
def test_conv_down(race: Callable[..., None], layer: Layer) -> None:
    race(*contenders("conv_down", layer), target=1)


@pytest.mark.parametrize("layer", MVGSR, ids=str)
def test_conv_up(race: Callable[..., None], layer: Layer) -> None:
    race(*contenders("conv_up", layer), target=1)
