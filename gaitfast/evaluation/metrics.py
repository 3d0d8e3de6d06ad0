"""Rank-1 accuracy, with what is needed to judge it."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from gaitfast.evaluation.trials import Trials


@dataclass(frozen=True)
class Figure:
    """One probe set's result. Percentages are means over the cells of probe view × gallery view."""

    rank1: float
    chance: float  # of picking a gallery walk at random
    gallery_subjects: float  # in one view's gallery, also a mean over the cells
    gallery_walks: float
    probes: int
    unenrolled_probes: (
        int  # whose subject is missing from a gallery that they meet, where they count as wrong
    )
    cells: dict[str, dict[str, float]]  # rank-1 by probe view, then gallery view


def rank1(trials: Trials, probe_set: str, best: np.ndarray) -> Figure:
    """`best` is [probes, views]: each probe's best match in each gallery, as a row of `trials.gallery`."""
    met, entries = trials.met[probe_set], trials.entries[trials.probe_subjects]
    correct = trials.gallery_subjects[best] == trials.probe_subjects[:, None]
    cells: dict[str, dict[str, float]] = {}
    chances, columns = [], []
    for probe_view in np.unique(trials.probe_views).tolist():
        for column, gallery_view in enumerate(trials.views):
            rows = met[:, column] & (trials.probe_views == probe_view)
            if rows.any():
                cells.setdefault(probe_view, {})[gallery_view] = 100 * float(correct[rows, column].mean())
                chances.append(100 * entries[rows, column].mean() / trials.sizes[column])
                columns.append(column)
    return Figure(
        rank1=fmean(value for row in cells.values() for value in row.values()),
        chance=fmean(chances),
        gallery_subjects=fmean(np.count_nonzero(trials.entries[:, columns], axis=0)),
        gallery_walks=fmean(trials.sizes[column] for column in columns),
        probes=int(met.any(1).sum()),
        unenrolled_probes=int((met & (entries == 0)).any(1).sum()),
        cells=cells,
    )
