"""Matches probes with galleries a block of scores at a time, and keeps only what the metrics need."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from gaitfast.core import distributed
from gaitfast.core.progress import Progress, silent
from gaitfast.evaluation.distances import PartDistance
from gaitfast.evaluation.intervals import subject_groups
from gaitfast.evaluation.verification import PairCounts
from gaitfast.models.recogniser import Recogniser
from gaitfast.protocols.trials import Trials

Scorer = Recogniser | PartDistance
Describe = Callable[[list[int]], Tensor]  # the scorer's features of these walks

GALLERY_WALKS_AT_ONCE = 8192  # small galleries are scored together, since MvGSR redraws the probes each time
SCORES_IN_CACHE = 2**21  # the metrics pass over the scores several times
SCORES_AT_ONCE = 2**24  # 64 MB. MvGSR holds four such blocks
PROBES_AT_ONCE = 4096


class Outcomes:
    """What happened to each probe in each gallery that it met. Arrays are [probes, galleries].

    Attributes:
        best: for each of the recogniser's scores, the best match, as a row of `trials.gallery`.
        own: the best match among the walks of the probe's subject.
        rank: its place among the gallery's subjects or walks, from 1. It is 0 if the gallery lacks them.
        precision: the average precision over the gallery's walks.
        last_precision: the precision at the last of the subject's walks, or inverse negative penalty.
        pairs: each probe set's similarities, if they are asked for.
    """

    def __init__(self, trials: Trials, device: torch.device, verify: bool = True) -> None:
        self.trials = trials
        shape = (len(trials.probes), len(trials.sizes))
        self.best: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(shape, int))
        self.own, self.rank = np.zeros((2, *shape), int)
        self.precision, self.last_precision = np.zeros((2, *shape))
        self.pairs = {name: PairCounts(device) for name in trials.met if verify}
        self.groups = {name: np.zeros(len(trials.probes), int) for name in trials.met}
        for name, met in trials.met.items():
            self.groups[name][met.any(1)] = subject_groups(trials.probe_subjects[met.any(1)])

    def add(self, rows: np.ndarray, gallery: int, scores: dict[str, Tensor], similarity: Tensor) -> None:
        """Takes these probes' scores in one gallery. The first score is the method's own."""
        trials, start = self.trials, self.trials.starts[gallery]
        columns, real, dropped = (
            torch.from_numpy(a).to(similarity.device) for a in trials.own_walks(rows, gallery)
        )
        for name, pairs in self.pairs.items():
            if (met := np.flatnonzero(trials.met[name][rows, gallery])).size:
                kept = slice(None) if len(met) == len(rows) else torch.from_numpy(met)
                groups = torch.from_numpy(self.groups[name][rows[met]]).to(similarity.device)
                pairs.add(similarity[kept], groups, columns[kept], real[kept], dropped[kept])
        if dropped.any():
            places = (dropped.nonzero()[:, 0], columns[dropped])
            scores = {
                name: each.index_put(places, each.new_tensor(-torch.inf)) for name, each in scores.items()
            }

        for name, values in scores.items():
            self.best[name][rows, gallery] = start + _first_best(values)
        first = next(iter(scores.values()))
        own = first.gather(1, columns).masked_fill_(~real, -torch.inf)
        top = columns.gather(1, own.argmax(1, keepdim=True))
        subjects = trials.gallery_subjects[start : start + trials.sizes[gallery]]
        ranks = subject_ranks(first, subjects if trials.protocol.rank_by == "subjects" else None, top)
        self.own[rows, gallery] = start + top[:, 0].cpu().numpy()
        self.rank[rows, gallery] = (ranks * real.any(1)).cpu().numpy()
        self.precision[rows, gallery], self.last_precision[rows, gallery] = (
            precisions(first, own, real).cpu().numpy()
        )

    def merge_ranks(self) -> None:
        """Each rank has filled in its own probes, and left zeros for the others."""
        parts = distributed.gather(
            (dict(self.best), self.own, self.rank, self.precision, self.last_precision)
        )
        best, *arrays = zip(*parts, strict=True)
        sums: list[np.ndarray] = [np.sum(array, 0) for array in arrays]
        self.own, self.rank, self.precision, self.last_precision = sums
        self.best = {name: np.sum([part[name] for part in best if part], 0) for name in max(best, key=len)}


def _first_best(scores: Tensor) -> np.ndarray:
    return scores.numpy().argmax(1) if scores.is_cpu else scores.argmax(1).cpu().numpy()  # NumPy's is faster


def subject_ranks(scores: Tensor, subjects: np.ndarray | None, top: Tensor) -> Tensor:
    """The place of the subject of the column `top` [P, 1], when each subject has their best walk's score.

    `subjects` [G] is sorted. Without it every walk takes a place. Ties go to the earlier.
    """
    places = np.arange(scores.shape[1]) if subjects is None else np.unique(subjects, return_inverse=True)[1]
    place, count = torch.from_numpy(places).to(scores.device), int(places[-1]) + 1
    own = scores.gather(1, top)
    if count < len(places):
        best = scores.new_full((len(scores), count), -torch.inf)
        scores = best.scatter_reduce_(1, place.expand_as(scores), scores, "amax")
    ahead = _count(torch.gt, scores, own)
    tied = _count(torch.eq, scores, own) > 1
    earlier = torch.arange(count, device=scores.device) < place[top[tied]]
    ahead[tied] += ((scores[tied] == own[tied]) & earlier).sum(1)
    return ahead.long() + 1


def precisions(scores: Tensor, own: Tensor, real: Tensor) -> Tensor:
    """[2, P]: the mean precision with each of the scores `own` [P, K] as the bar, and that at the lowest.

    Only those count where `real` holds.
    """
    each = [_count(torch.ge, own, bar).double() / _count(torch.ge, scores, bar) for bar in own.split(1, 1)]
    found = torch.stack(each, 1) * real
    last = own.masked_fill(~real, torch.inf).argmin(1, keepdim=True)
    return torch.stack([found.sum(1) / real.sum(1).clamp(min=1), found.gather(1, last)[:, 0]])


def _count(compare: Callable[..., Tensor], scores: Tensor, thresholds: Tensor) -> Tensor:
    # Floats, since torch compares into them and sums them several times faster than truth values.
    return compare(scores, thresholds, out=scores.new_empty(scores.shape)).sum(1)


def run_trials(
    recogniser: Scorer, describe: Describe, trials: Trials, progress: Progress = silent
) -> Outcomes:
    """Every rank describes a share of the gallery, and then matches its own share of the probes."""
    outcomes = Outcomes(trials, recogniser.device)
    own_gallery, own_probes = distributed.share(len(trials.gallery)), distributed.share(len(trials.probes))
    enrolled, probes = trials.gallery[own_gallery], trials.probes[own_probes]
    with distributed.together():
        walks = enrolled + probes
        features = describe(walks or trials.gallery[:1])[: len(walks)]
    gallery = features[: len(enrolled)]
    if distributed.size() > 1:
        gallery = torch.cat(distributed.gather(gallery.to("cpu", copy=True))).to(recogniser.device)
    with distributed.together():
        match(recogniser, outcomes, features[len(enrolled) :], gallery, own_probes.start, progress)
    outcomes.merge_ranks()
    return outcomes


@torch.no_grad()
def match(
    recogniser: Scorer,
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
        for rows in probe_blocks(_meeting(met[:, galleries]), gallery[trials.rows(galleries)])
        if len(rows)
    ]
    for done, (rows, galleries) in enumerate(blocks, 1):
        _match_block(recogniser, outcomes, probes[rows], gallery, first + rows.numpy(), galleries)
        progress("Matching", done, len(blocks))


def _meeting(met: np.ndarray) -> Tensor:
    """The probes that meet any of the galleries. Those that meet the same ones follow each other."""
    order = np.lexsort(met.T)
    return torch.from_numpy(order[met[order].any(1)])


def _match_block(
    recogniser: Scorer,
    outcomes: Outcomes,
    probes: Tensor,
    gallery: Tensor,
    rows: np.ndarray,
    galleries: range,
) -> None:
    trials = outcomes.trials
    enrolled, sizes = gallery[trials.rows(galleries)], [trials.sizes[number] for number in galleries]
    if isinstance(recogniser, PartDistance):
        met = np.any([each[rows][:, galleries] for each in trials.met.values()], 0)
        scores = recogniser.scores(probes, enrolled, sizes, met)
        similarity = recogniser.as_similarity(*scores.values())
    else:
        scores = recogniser.scores(probes, enrolled, sizes)
        is_other = outcomes.pairs and not recogniser.scores_are_similarities
        similarity = recogniser.similarity(probes, enrolled) if is_other else next(iter(scores.values()))
    for number, size in zip(galleries, sizes, strict=True):
        left, step = trials.starts[number] - trials.starts[galleries[0]], max(1, SCORES_IN_CACHE // size)
        for top in range(0, len(rows), step):
            piece = (slice(top, top + step), slice(left, left + size))
            pieces = {name: each[piece] for name, each in scores.items()}
            outcomes.add(rows[piece[0]], number, pieces, similarity[piece])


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
def nearest_walks(recogniser: Scorer, probes: Tensor, gallery: Tensor, count: int) -> np.ndarray:
    """[P, at most `count`]: the rows of `gallery` that match best, in their order."""
    found = []
    for block in probe_blocks(probes, gallery):
        scores, *_ = recogniser.scores(block, gallery, [len(gallery)]).values()
        found.append(scores.topk(min(count, len(gallery))).indices.cpu().numpy())
    return np.concatenate(found)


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
