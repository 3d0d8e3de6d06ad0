"""How alike different people look to a trained model. Thresholds for "unknown" come from that.

docs/identify.md specifies the file's format. Every later release must open the files that this one writes.
"""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gaitfast.core.files import PathLike, refuse_newer
from gaitfast.core.progress import Progress, silent
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.models.recogniser import Recogniser
from gaitfast.models.views import holds_faces
from gaitfast.runs import Run, load_recogniser
from gaitfast.runs.leaks import found_by_content
from gaitfast.runs.tensors import load_tensors, save_tensors

FILE = "calibration.safetensors"
VERSION = 1
FEWEST_PEOPLE = 5
ENOUGH_PEOPLE = 80  # stand-ins are added until there are this many people in all,
STAND_INS_EACH = 4  # or this many for each unseen subject
FEWEST_STAND_INS = 15  # blended in the landmarks
MOST_WALKS = 1500  # of the unseen subjects, and of the stand-ins
LANDMARKS = 32


@dataclass(frozen=True)
class Strangers:
    """The similarities of different people's walks from one view, in rising order."""

    scores: np.ndarray
    people: int
    trials: int  # comparisons of one walk with one other person, however many walks they have


@dataclass(frozen=True)
class Calibration:
    views: list[Strangers]  # apart, because people look most alike from the same side
    landmarks: Tensor  # features of nobody, spread as the training subjects' are; there may be none
    familiarity: np.ndarray  # of each unseen subject's walk, if there are landmarks

    @property
    def people(self) -> int:
        return max(view.people for view in self.views)

    @property
    def trials(self) -> int:
        return sum(view.trials for view in self.views)


def model_digest(run: Run) -> str:
    """Tells a finished run's model from every other, wherever its folder lies."""
    with run.model_file.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_calibrated(run: Run) -> bool:
    return (run.path / FILE).exists()


def save_calibration(run: Run, calibration: Calibration) -> None:
    tensors = {
        "version": torch.tensor(VERSION),
        "model": torch.tensor(list(bytes.fromhex(model_digest(run))), dtype=torch.uint8),
        "views": torch.tensor([(len(view.scores), view.people, view.trials) for view in calibration.views]),
        "scores": torch.from_numpy(np.concatenate([view.scores for view in calibration.views])),
        "landmarks": calibration.landmarks,
        "familiarity": torch.from_numpy(calibration.familiarity),
    }
    save_tensors(run.path / FILE, tensors)


def load_calibration(run: Run) -> Calibration:
    if not is_calibrated(run):
        raise GaitfastError(
            f"{run.path} has no calibration, so it can't tell strangers from enrolled people. Training makes "
            f"one only when it holds out validation subjects. Run `gaitfast calibrate {run.path} DATA` on at "
            f"least {FEWEST_PEOPLE} people who didn't train it, or choose a score yourself with --threshold."
        )
    file, cure = run.path / FILE, "Run `gaitfast calibrate` with --replace."
    tensors = load_tensors(file)
    try:
        refuse_newer(file, "calibration", int(tensors["version"]), VERSION)
        if bytes(tensors["model"].tolist()).hex() != model_digest(run):
            raise GaitfastError(f"{file} was measured with another model than the one beside it. {cure}")
        pairs, people, trials = tensors["views"].T.tolist()
        scores = [part.numpy() for part in tensors["scores"].split(pairs)]
        views = list(map(Strangers, scores, people, trials))
        return Calibration(views, tensors["landmarks"], tensors["familiarity"].numpy())
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise GaitfastError(f"{file} is damaged ({error}). {cure}") from error


def measure(
    run: Run,
    store: Store,
    unseen: Sequence[int],
    seen: Sequence[int],
    device: str | torch.device,
    progress: Progress = silent,
    landmarks: Tensor | None = None,
) -> Calibration | None:
    """From the walks of unseen and of seen subjects. None if no view has enough people.

    The seen subjects' walks give the landmarks. Without any, it takes those given.
    """
    recogniser = load_recogniser(run, device)
    unseen = _sample(store, [index for index in unseen if recogniser.knows_view(store.walks[index].view)])
    if not unseen:
        return None
    walks = unseen + _sample(store, _stand_ins(store, unseen, seen))
    features = recogniser.features(store, walks, progress=progress)
    people, views = np.array([(store.walks[index].subject, store.walks[index].view) for index in walks]).T
    strangers = [
        _compare(recogniser, features[rows], people[rows], int(np.sum(rows < len(unseen))))
        for rows in (np.flatnonzero(views == view) for view in np.unique(views))
        if len(set(people[rows])) >= FEWEST_PEOPLE and rows[0] < len(unseen)
    ]
    if not strangers:
        return None
    if len(walks) > len(unseen):
        landmarks = _landmarks(features[len(unseen) :])
    if landmarks is None:
        return Calibration(strangers, features[:0], np.empty(0, np.float32))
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


def _compare(recogniser: Recogniser, features: Tensor, people: np.ndarray, unseen: int) -> Strangers:
    """The first `unseen` rows are of unseen subjects. Stand-ins aren't paired: training parted them.

    Where everyone unseen looks a little alike, the stand-ins' scores are raised to their mean.
    """
    scores = recogniser.similarity(features[:unseen], features).cpu().numpy()
    among = scores[:, :unseen][np.triu(people[:unseen, None] != people[:unseen])]
    against = scores[:, unseen:].ravel()
    if recogniser.unseen_look_alike and len(among) and len(against):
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


def calibrate_run(
    run: Run,
    store: Store,
    validation_indices: Sequence[int],
    training_indices: Sequence[int],
    device: str | torch.device = "auto",
) -> None:
    """Gives a finished run its calibration, unless it has one or has no validation subjects."""
    if is_calibrated(run) or holds_faces(store):
        return
    if calibration := measure(run, store, validation_indices, training_indices, device):
        save_calibration(run, calibration)


def calibrate(
    run: PathLike,
    data: PathLike,
    *,
    namesakes: bool = False,
    replace: bool = False,
    device: str | torch.device = "auto",
    progress: Progress = silent,
) -> Calibration:
    """Calibrates a finished run on the subjects of a store that didn't train it.

    Args:
        run: a finished run.
        data: a store with at least five people who didn't train it.
        namesakes: a subject who only has the name of a training subject is someone else.
        replace: whether a calibration that the run already has may be lost.
    """
    trained, store = Run(run), Store(data)
    trained.check_store(store)
    if is_calibrated(trained) and not replace:
        raise GaitfastError(f"{trained.path} is calibrated already. Add --replace to calibrate it anew.")
    unseen = _unseen_walks(trained, store, namesakes)
    earlier = _guarded_calibration(trained)
    landmarks = earlier.landmarks if earlier else _training_landmarks(trained, store, device)
    calibration = measure(trained, store, unseen, [], device, progress, landmarks)
    if calibration is None:
        raise GaitfastError(
            f"{store.path} has no view that the model knows in which {FEWEST_PEOPLE} new people walk."
        )
    if earlier and calibration.familiarity.mean() > earlier.familiarity.mean() - earlier.familiarity.std():
        # More of the same footage must not make other footage count as any more familiar.
        calibration = dataclasses.replace(calibration, familiarity=earlier.familiarity)
    save_calibration(trained, calibration)
    return calibration


def _guarded_calibration(run: Run) -> Calibration | None:
    """The run's calibration, if it can tell unfamiliar footage."""
    with suppress(GaitfastError):  # a missing or damaged file is what calibrating is for
        if len((calibration := load_calibration(run)).landmarks):
            return calibration
    return None


def _training_landmarks(run: Run, store: Store, device: str | torch.device) -> Tensor | None:
    """Those of the run's training subjects in this store, if it has any."""
    recogniser, trained = load_recogniser(run, device), found_by_content(run, store, run.record.subjects)
    walks = [
        i
        for i, walk in enumerate(store.walks)
        if walk.subject in trained and recogniser.knows_view(walk.view)
    ]
    return _landmarks(recogniser.features(store, _sample(store, walks))) if walks else None


def _unseen_walks(run: Run, store: Store, namesakes: bool) -> list[int]:
    everyone = {walk.subject for walk in store.walks}
    others = everyone - found_by_content(run, store, run.record.subjects).keys()
    unseen = others if namesakes else others - run.record.subjects.keys()
    if len(unseen) < FEWEST_PEOPLE:
        hint = " If those with a training subject's name are other people, add --namesakes."
        raise GaitfastError(
            f"Calibration needs {FEWEST_PEOPLE} people who didn't train {run.path}, but of the "
            f"{len(everyone)} in {store.path} only {len(unseen)} didn't.{hint if others != unseen else ''}"
        )
    return [index for index, walk in enumerate(store.walks) if walk.subject in unseen]
