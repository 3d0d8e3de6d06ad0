"""Finds each probe's best gallery entry, a block of probes at a time."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from gaitfast.core.progress import Progress, silent
from gaitfast.evaluation.recogniser import Recogniser

SCORES_AT_ONCE = 2**24  # 64 MB. MvGSR holds four such blocks
PROBES_AT_ONCE = 4096


def probe_blocks(probes: Tensor, gallery: Tensor) -> Sequence[Tensor]:
    return probes.split(max(1, min(PROBES_AT_ONCE, SCORES_AT_ONCE // len(gallery))))


@torch.no_grad()
def best_matches(
    recogniser: Recogniser,
    probes: Tensor,
    gallery: Tensor,
    sizes: Sequence[int] | None = None,
    progress: Progress = silent,
) -> dict[str, Tensor]:
    """For each of the recogniser's scores, the rows of `gallery` that match best: int64 [P, len(sizes)].

    `sizes` cuts the gallery's rows into galleries that are searched separately. By default there is one.
    """
    sizes = sizes or [len(gallery)]
    found, done = defaultdict(list), 0
    for block in probe_blocks(probes, gallery):
        for name, best in _best_in_block(recogniser, block, gallery, sizes).items():
            found[name].append(best)
        done += len(block)
        progress("Matching", done, len(probes))
    starts = torch.tensor([0, *accumulate(sizes[:-1])])
    return {name: torch.cat(blocks).cpu() + starts for name, blocks in found.items()}


def _best_in_block(
    recogniser: Recogniser, probes: Tensor, gallery: Tensor, sizes: Sequence[int]
) -> dict[str, Tensor]:
    return {
        name: torch.stack([part.argmax(1) for part in scores.split(list(sizes), 1)], 1)
        for name, scores in recogniser.scores(probes, gallery, sizes).items()
    }
