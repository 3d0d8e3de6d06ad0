"""Compares people whom a model hasn't seen with each other, and with training subjects as stand-ins."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gaitfast.core.progress import Progress, silent
from gaitfast.data import Store
from gaitfast.evaluation.calibration.file import FEWEST_PEOPLE, Calibration, Strangers
from gaitfast.evaluation.job import load_recogniser
from gaitfast.evaluation.recogniser import Recogniser
from gaitfast.runs import Run

ENOUGH_PEOPLE = 80  # stand-ins are added until there are this many people in all,
STAND_INS_EACH = 4  # or this many for each unseen subject
FEWEST_STAND_INS = 15  # blended in the landmarks
MOST_WALKS = 1500  # of the unseen subjects, and of the stand-ins
LANDMARKS = 32


def measure(
    run: Run,
    store: Store,
    unseen: Sequence[int],
    seen: Sequence[int],
    device: str | torch.device,
    progress: Progress = silent,
) -> Calibration | None:
    """From the walks of unseen and of seen subjects. None if no view has enough people."""
    is_mvgsr = run.record.method == "mvgsr"
    unseen = _sample(store, [i for i in unseen if not is_mvgsr or store.walks[i].view in run.record.views])
    if not unseen:
        return None
    walks = unseen + _sample(store, _stand_ins(store, unseen, seen))
    recogniser = load_recogniser(run, device)
    features = recogniser.features(store, walks, progress=progress)
    people, views = np.array([(store.walks[index].subject, store.walks[index].view) for index in walks]).T
    strangers = [
        _compare(recogniser, features[rows], people[rows], int(np.sum(rows < len(unseen))), is_mvgsr)
        for rows in (np.flatnonzero(views == view) for view in np.unique(views))
        if len(set(people[rows])) >= FEWEST_PEOPLE and rows[0] < len(unseen)
    ]
    if not strangers:
        return None
    if len(walks) == len(unseen):
        return Calibration(strangers, features[:0], np.empty(0, np.float32))
    landmarks = _landmarks(features[len(unseen) :])
    return Calibration(strangers, landmarks, familiarity(recogniser, features[: len(unseen)], landmarks))


def familiarity(recogniser: Recogniser, features: Tensor, landmarks: Tensor) -> np.ndarray:
    """The log of each feature's mean squared similarity to the landmarks. Unfamiliar footage lowers it."""
    scores = recogniser.similarity(features, landmarks.to(features.device))
    return scores.square().mean(1).clamp(min=1e-12).log().cpu().numpy()


def _stand_ins(store: Store, unseen: Sequence[int], seen: Sequence[int]) -> list[int]:
    count = len({store.walks[index].subject for index in unseen})
    subjects = sorted({store.walks[index].subject for index in seen})
    wanted = max(FEWEST_STAND_INS, min(STAND_INS_EACH * count, ENOUGH_PEOPLE - count))
    chosen = set(np.random.default_rng(0).permutation(subjects)[:wanted])
    return [index for index in seen if store.walks[index].subject in chosen]


def _sample(store: Store, indices: Sequence[int]) -> list[int]:
    """At most MOST_WALKS. Nobody has a second walk in a view before everyone has a first."""
    taken: Counter[tuple[str, str]] = Counter()
    turns = {}
    for index in np.random.default_rng(0).permutation(indices).tolist():
        walk = store.walks[index]
        turns[index] = taken[walk.subject, walk.view]
        taken[walk.subject, walk.view] += 1
    return sorted(sorted(turns, key=turns.__getitem__)[:MOST_WALKS])


def _compare(
    recogniser: Recogniser, features: Tensor, people: np.ndarray, unseen: int, lift: bool
) -> Strangers:
    """The first `unseen` rows are of unseen subjects. Stand-ins aren't paired: training parted them.

    MvGSR infers everyone unseen a little alike, so `lift` raises the stand-ins' scores to their mean.
    """
    scores = recogniser.similarity(features[:unseen], features).cpu().numpy()
    among = scores[:, :unseen][np.triu(people[:unseen, None] != people[:unseen])]
    against = scores[:, unseen:].ravel()
    if lift and len(among) and len(against):
        against = np.minimum(against + max(0, among.mean() - against.mean()), 1)
    everyone, newcomers = len(set(people)), len(set(people[:unseen]))
    trials = unseen * (everyone - 1) + (len(people) - unseen) * newcomers
    return Strangers(np.sort(np.concatenate([among, against])), everyone, trials)


def _landmarks(features: Tensor) -> Tensor:
    """Points of nobody, made from the features' mean and main axes of variation alone."""
    rows = features.cpu().double()
    _, lengths, axes = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
    spread = (axes * lengths[:, None] / len(rows) ** 0.5)[:LANDMARKS]
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(LANDMARKS, len(spread))))[0]
    return (rows.mean(0) + LANDMARKS**0.5 * torch.from_numpy(turn) @ spread).float()
