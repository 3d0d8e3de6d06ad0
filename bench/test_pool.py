"""Pooling with its backward pass, against each of PyTorch's ways in turn, on maps in the same layout."""

from collections.abc import Callable
from functools import partial

import pytest
import torch

from bench.peers import pool as peers
from bench.peers.styles import fastest
from gaitfast import ops

LAYOUTS = {"BCTHW": (0, 1, 2, 3, 4), "BTCHW": (0, 2, 1, 3, 4), "BTHWC": (0, 2, 3, 4, 1)}
GAITNET_ROWS = partial(ops.pool_strips, bins=32, over_time="both", over_strips="both")
PYRAMID = [16, 8, 4, 2, 1]
HEADS = {  # the shape [B, C, T, H, W], our head and PyTorch's
    "gaitbase": ((32, 512, 30, 16, 11), partial(ops.pool_strips, bins=16), partial(peers.pyramid, bins=[16])),
    "gaitset": (
        (32, 128, 30, 16, 11),
        partial(ops.pool_strips, bins=PYRAMID),
        partial(peers.pyramid, bins=PYRAMID),
    ),
    "gaitnet": ((32, 16, 8, 32, 24), GAITNET_ROWS, peers.rows),
}
TARGETS = {"eager": 4, "compiled": 1.5, "one-pass": 0.67}
CASES = [*(("gaitbase", layout) for layout in LAYOUTS), ("gaitset", "BCTHW"), ("gaitnet", "BTHWC")]


@pytest.mark.parametrize("against", TARGETS)
@pytest.mark.parametrize(("name", "layout"), CASES)
def test_pool(race: Callable[..., None], name: str, layout: str, against: str) -> None:
    shape, ours, plain = HEADS[name]
    x = torch.empty_permuted(shape, LAYOUTS[layout]).normal_()
    if against == "one-pass":
        rivals = {against: peers.one_pass(x)}
    else:
        torch.compiler.reset()
        build = partial(torch.compile, dynamic=False, disable=against == "eager")
        heads = {f"{against} {way}": build(partial(plain, peak=peak)) for way, peak in peers.PEAKS.items()}
        for head in heads.values():
            torch.testing.assert_close(head(x.requires_grad_()), ours(x))
        rivals = fastest({way: peers.with_gradient(head, x) for way, head in heads.items()})
    race(peers.with_gradient(ours, x), rivals, target=TARGETS[against])
