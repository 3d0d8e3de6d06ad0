"""The ways to run a PyTorch model on the CPU, and a heat that picks the fastest before a long race."""

import timeit
from collections.abc import Callable, Mapping
from functools import partial

STYLES = {
    "eager": {"channels_last": False, "compiled": False},
    "channels-last": {"channels_last": True, "compiled": False},
    "compiled": {"channels_last": True, "compiled": True},
}


def fastest(peers: Mapping[str, Callable[..., object]], **shortened: int) -> dict[str, Callable[..., object]]:
    """The peer that is fastest when called with `shortened`, at its best of three calls."""
    seconds = {
        name: min(timeit.repeat(partial(peer, **shortened), number=1, repeat=3))
        for name, peer in peers.items()
    }
    winner = min(seconds, key=seconds.__getitem__)
    return {winner: peers[winner]}
