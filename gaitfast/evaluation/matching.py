"""Matches probes with galleries a block of scores at a time, and keeps only what the metrics need."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from gaitfast.core import distributed
from gaitfast.core.progress import Progress, silent
from gaitfast.data import Store
from gaitfast.evaluation.intervals import subject_groups
from gaitfast.evaluation.verification import PairCounts
from gaitfast.models.recogniser import Recogniser
from gaitfast.protocols.trials import Trials

GALLERY_WALKS_AT_ONCE = 8192  # small galleries are scored together, since MvGSR redraws the probes each time
SCORES_IN_CACHE = 2**21  # the metrics pass over the scores several times
SCORES_AT_ONCE = 2**24  # 64 MB. MvGSR holds four such blocks
PROBES_AT_ONCE = 4096


class Outcomes:
    """What happened to each probe in each gallery that it met. Arrays are [probes, galleries].

    Attributes:
        best: for each of the recogniser's scores, the best match, as a row of `trials.gallery`.
        own: the best match among the walks of the probe's subject.
        rank: that subject's place among the gallery's subjects, from 1. It is 0 if the gallery lacks them.
        precision: the average precision over the gallery's walks.
        pairs: each probe set's similarities, if they are asked for.
    """

    def __init__(self, trials: Trials, device: torch.device, verify: bool = True) -> None:
        self.trials = trials
        shape = (len(trials.probes), len(trials.sizes))
        self.best: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(shape, int))
        self.own, self.rank, self.precision = np.zeros(shape, int), np.zeros(shape, int), np.zeros(shape)
        self.pairs = {name: PairCounts(device) for name in trials.met if verify}
        self.groups = {name: np.zeros(len(trials.probes), int) for name in trials.met}
        for name, met in trials.met.items():
            self.groups[name][met.any(1)] = subject_groups(trials.probe_subjects[met.any(1)])

    def add_scores(self, rows: np.ndarray, gallery: int, scores: dict[str, Tensor]) -> None:
        """Takes these probes' scores in one gallery. The first score is the method's own."""
        start, first = self.trials.starts[gallery], next(iter(scores.values()))
        for name, values in scores.items():
            self.best[name][rows, gallery] = start + values.max(1).indices.cpu().numpy()
        columns, real = self._own_columns(rows, gallery, first.device)
        own = first.gather(1, columns).masked_fill_(~real, -torch.inf)
        top = columns.gather(1, own.argmax(1, keepdim=True))
        subjects = self.trials.gallery_subjects[start : start + self.trials.sizes[gallery]]
        self.own[rows, gallery] = start + top[:, 0].cpu().numpy()
        self.rank[rows, gallery] = (subject_ranks(first, subjects, top) * real[:, 0]).cpu().numpy()
        self.precision[rows, gallery] = average_precision(first, own, real).cpu().numpy()

    def add_similarities(self, rows: np.ndarray, gallery: int, similarity: Tensor) -> None:
        for name, pairs in self.pairs.items():
            met = self.trials.met[name][rows, gallery]
            kept, groups = (
                torch.from_numpy(array).to(similarity.device)
                for array in (np.flatnonzero(met), self.groups[name][rows[met]])
            )
            own = self._own_columns(rows[met], gallery, similarity.device)
            pairs.add(similarity if met.all() else similarity[kept], groups, *own)

    def merge_ranks(self) -> None:
        """Each rank has filled in its own probes, and left zeros for the others."""
        parts = distributed.gather((dict(self.best), self.own, self.rank, self.precision))
        best, *arrays = zip(*parts, strict=True)
        self.own, self.rank, self.precision = (np.sum(array, 0) for array in arrays)
        self.best = {name: np.sum([part[name] for part in best if part], 0) for name in max(best, key=len)}

    def _own_columns(self, rows: np.ndarray, gallery: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """[P, K]: the gallery's walks of each probe's subject, and which of those aren't padding."""
        entries, subjects = self.trials.entries[:, gallery], self.trials.probe_subjects[rows, None]
        steps = np.arange(entries[subjects].max(initial=1))
        real = steps < entries[subjects]
        columns = ((entries.cumsum() - entries)[subjects] + steps) * real
        return torch.from_numpy(columns).to(device), torch.from_numpy(real).to(device)


def subject_ranks(scores: Tensor, subjects: np.ndarray, top: Tensor) -> Tensor:
    """The place of the subject of the column `top` [P, 1], when each subject has their best walk's score.

    `subjects` [G] is sorted. Ties go to the earlier subject, as they do for the best match.
    """
    names, places = np.unique(subjects, return_inverse=True)
    place = torch.from_numpy(places).to(scores.device)
    own = scores.gather(1, top)
    if len(names) < len(subjects):
        best = scores.new_full((len(scores), len(names)), -torch.inf)
        scores = best.scatter_reduce_(1, place.expand_as(scores), scores, "amax")
    ahead = _count(torch.gt, scores, own)
    tied = _count(torch.eq, scores, own) > 1
    earlier = torch.arange(len(names), device=scores.device) < place[top[tied]]
    ahead[tied] += ((scores[tied] == own[tied]) & earlier).sum(1)
    return ahead.long() + 1


def average_precision(scores: Tensor, own: Tensor, real: Tensor) -> Tensor:
    """The mean precision, with each of the scores `own` [P, K] where `real` holds as the threshold."""
    total = scores.new_zeros(len(scores), dtype=torch.float64)
    for threshold, counts in zip(own.split(1, 1), real.T, strict=True):
        total += counts * _count(torch.ge, own, threshold).double() / _count(torch.ge, scores, threshold)
    return total / real.sum(1).clamp(min=1)


def _count(compare: Callable[..., Tensor], scores: Tensor, thresholds: Tensor) -> Tensor:
    # Floats, since torch compares into them and sums them several times faster than truth values.
    return compare(scores, thresholds, out=scores.new_empty(scores.shape)).sum(1)


def run_trials(recogniser: Recogniser, store: Store, trials: Trials, progress: Progress = silent) -> Outcomes:
    """Every rank describes a share of the gallery, and then matches its own share of the probes."""
    outcomes = Outcomes(trials, recogniser.device)
    own_gallery, own_probes = distributed.share(len(trials.gallery)), distributed.share(len(trials.probes))
    enrolled, probes = trials.gallery[own_gallery], trials.probes[own_probes]
    with distributed.together():
        walks = enrolled + probes
        features = recogniser.features(store, walks or trials.gallery[:1], progress=progress)[: len(walks)]
    gallery = features[: len(enrolled)]
    if distributed.size() > 1:
        gallery = torch.cat(distributed.gather(gallery.to("cpu", copy=True))).to(recogniser.device)
    with distributed.together():
        match(recogniser, outcomes, features[len(enrolled) :], gallery, own_probes.start, progress)
    outcomes.merge_ranks()
    return outcomes


@torch.no_grad()
def match(
    recogniser: Recogniser,
    outcomes: Outcomes,
    probes: Tensor,
    gallery: Tensor,
    first: int = 0,
    progress: Progress = silent,
) -> None:
    """Fills in `outcomes`, from the features of the whole gallery and of the probes from `first` on."""
    trials = outcomes.trials
    met = np.any(list(trials.met.values()), 0)[first : first + len(probes)]
    blocks = [
        (rows, galleries)
        for galleries in _batches(trials.sizes)
        for wanted in [torch.from_numpy(np.flatnonzero(met[:, galleries].any(1)))]
        for rows in probe_blocks(wanted, gallery[trials.rows(galleries)])
        if len(rows)
    ]
    for done, (rows, galleries) in enumerate(blocks, 1):
        _match_block(recogniser, outcomes, probes[rows], gallery, first + rows.numpy(), galleries)
        progress("Matching", done, len(blocks))


def _match_block(
    recogniser: Recogniser,
    outcomes: Outcomes,
    probes: Tensor,
    gallery: Tensor,
    rows: np.ndarray,
    galleries: range,
) -> None:
    trials = outcomes.trials
    enrolled, sizes = gallery[trials.rows(galleries)], [trials.sizes[number] for number in galleries]
    scores = recogniser.scores(probes, enrolled, sizes)
    similarity = next(iter(scores.values()))
    if outcomes.pairs and not recogniser.scores_are_similarities:
        similarity = recogniser.similarity(probes, enrolled)
    for number, size in zip(galleries, sizes, strict=True):
        left, step = trials.starts[number] - trials.starts[galleries[0]], max(1, SCORES_IN_CACHE // size)
        for top in range(0, len(rows), step):
            piece = (slice(top, top + step), slice(left, left + size))
            outcomes.add_scores(rows[piece[0]], number, {name: each[piece] for name, each in scores.items()})
            outcomes.add_similarities(rows[piece[0]], number, similarity[piece])


def _batches(sizes: Sequence[int]) -> Iterator[range]:
    """Runs of neighbouring galleries that are scored together."""
    first = 0
    for number in range(1, len(sizes)):
        if sum(sizes[first : number + 1]) > GALLERY_WALKS_AT_ONCE:
            yield range(first, number)
            first = number
    yield range(first, len(sizes))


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
