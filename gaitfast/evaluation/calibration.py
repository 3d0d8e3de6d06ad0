"""How alike strangers look to a trained model, and the threshold for "unknown" that follows from it.

Fisher's z of the similarity between different people in one scene is close to normal. So a mean and a
deviation describe each scene, also for rates that are too small to count. The worst scene sets the threshold.

docs/identify.md specifies the file's format. Every later release must open the files that this one writes.
"""

import math
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaitfast.core.devices import autocast
from gaitfast.core.files import PathLike, refuse_existing, refuse_newer, writing
from gaitfast.core.progress import Progress, silent
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.models.recogniser import Recogniser
from gaitfast.models.views import holds_faces
from gaitfast.runs import Run, load_recogniser
from gaitfast.runs.leaks import found_by_content
from gaitfast.runs.run import RECORD_FILE
from gaitfast.runs.tensors import load_tensors, save_tensors
from gaitfast.synthetic.crowds import render_crowd

FILE = "calibration.safetensors"
VERSION = 2
FEWEST_PEOPLE = 5
MOST_WALKS = 1500
MARGIN = 1.0  # standard errors, for the people who happened to be measured
CROWD = 16  # synthetic people before each camera
CAMERAS = (  # as `render_crowd` takes them
    (0, 5, 1.0, 0.3),
    (180, 20, 0.9, 0.7),
    (35, 0, 1.1, 0.7),
    (315, 30, 1.0, 0.5),
    (140, 10, 1.15, 0.25),
    (90, 0, 0.9, 0.75),
    (270, 15, 1.1, 0.3),
    (230, 5, 1.0, 0.5),
)


class Strangers(NamedTuple):
    """The mean and the deviation of z between different people in one scene, and how many showed them."""

    mean: float
    deviation: float
    people: int

    @classmethod
    def of(cls, scores: np.ndarray, people: int) -> "Strangers":
        """An upper tail that is heavier than a normal one widens the deviation."""
        z = np.arctanh(scores.astype(np.float64).clip(-1 + 1e-7, 1 - 1e-7))
        tail = (np.quantile(z, 0.99) - z.mean()) / NormalDist().inv_cdf(0.99)
        return cls(float(z.mean()), float(max(z.std(), tail)), people)

    @classmethod
    def among(cls, recogniser: Recogniser, features: Tensor, people: np.ndarray) -> "Strangers":
        """From walks in one scene, and whose each is."""
        scores = recogniser.similarity(features, features).cpu().numpy()
        return cls.of(scores[np.triu(people[:, None] != people)], len(set(people)))

    def limit(self, share: float) -> float:
        """The z that at most this share of comparisons passes."""
        deviations = -NormalDist().inv_cdf(share)
        error = math.sqrt((1 + deviations**2 / 2) / math.comb(self.people, 2))
        return self.mean + (deviations + MARGIN * error) * self.deviation


@dataclass(frozen=True)
class Calibration:
    """Scenes of strangers. They stand for any footage, unless they were all taken from the user's own."""

    scenes: list[Strangers]
    is_for_own_footage: bool = False

    @property
    def people(self) -> int:
        return max(scene.people for scene in self.scenes)

    def usual_score(self, share: float) -> float:
        """The score that this share of strangers passes even in the scene where they are least alike."""
        return math.tanh(min(scene.limit(share) for scene in self.scenes))

    def threshold(self, rate: float, walks: Iterable[int]) -> float:
        """The score that at most this share of strangers passes, given each enrolled person's walks.

        Each person is another chance for a stranger. One person's walks are so alike that four are two.
        """
        share = rate / sum(map(math.sqrt, walks))
        return math.tanh(max(scene.limit(share) for scene in self.scenes))


def is_calibrated(run: Run) -> bool:
    return (run.path / FILE).exists()


def save_calibration(run: Run, calibration: Calibration) -> None:
    tensors = {
        "version": torch.tensor(VERSION),
        "model": torch.tensor(list(bytes.fromhex(run.digest())), dtype=torch.uint8),
        "scenes": torch.tensor(calibration.scenes, dtype=torch.float64),
        "own_footage": torch.tensor(calibration.is_for_own_footage),
    }
    save_tensors(run.path / FILE, tensors)


def load_calibration(run: Run, recogniser: Recogniser) -> Calibration:
    """What the run's file lacks, or all if it has none, is measured now on synthetic walkers."""
    if not is_calibrated(run):
        return Calibration(_synthetic_scenes(run, recogniser))
    file, cure = run.path / FILE, "Run `gaitfast calibrate` with --replace, or delete the file."
    tensors = load_tensors(file)
    try:
        refuse_newer(file, "calibration", version := int(tensors["version"]), VERSION)
        if bytes(tensors["model"].tolist()).hex() != run.digest():
            raise GaitfastError(f"{file} was measured with another model than the one beside it. {cure}")
        if version > 1:
            scenes = [
                Strangers(mean, spread, int(people)) for mean, spread, people in tensors["scenes"].tolist()
            ]
            return Calibration(scenes, bool(tensors["own_footage"]))
        pairs, people, _ = tensors["views"].T.tolist()
        scenes = list(map(Strangers.of, (part.numpy() for part in tensors["scores"].split(pairs)), people))
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise GaitfastError(f"{file} is damaged ({error}). {cure}") from error
    return Calibration(scenes + _synthetic_scenes(run, recogniser))


@torch.no_grad()
def _synthetic_scenes(run: Run, recogniser: Recogniser) -> list[Strangers]:
    """They stand in for footage that the model has never seen, in which everyone looks more alike."""
    rng, scenes = np.random.default_rng(0), []
    for camera in CAMERAS:
        frames, masks = map(np.stack, zip(*render_crowd(rng, CROWD, *camera), strict=True))
        walks = frames if run.record.channels == 3 and recogniser.reads_frames else masks[:, :, None]
        with autocast(recogniser.device, recogniser.precision):
            features = recogniser.embed(torch.from_numpy(walks).to(recogniser.device) / 255)
        scenes.append(Strangers.among(recogniser, features.float(), np.arange(CROWD)))
    return scenes


def _views(recogniser: Recogniser, store: Store, walks: Sequence[int], progress: Progress) -> list[Strangers]:
    """A scene for each view that has enough people, since people look most alike from the same side."""
    walks = _sample(store, [index for index in walks if recogniser.knows_view(store.walks[index].view)])
    if not walks:
        return []
    features = recogniser.features(store, walks, progress=progress)
    people, views = np.array([(store.walks[index].subject, store.walks[index].view) for index in walks]).T
    return [
        Strangers.among(recogniser, features[rows.tolist()], people[rows])
        for rows in (np.flatnonzero(views == view) for view in np.unique(views))
        if len(set(people[rows])) >= FEWEST_PEOPLE
    ]


def _sample(store: Store, indices: Sequence[int]) -> list[int]:
    """At most MOST_WALKS. Nobody has a second walk in a view before everyone has a first."""
    taken: Counter[tuple[str, str]] = Counter()
    turns = {}
    for index in np.random.default_rng(0).permutation(indices).tolist():
        walk = store.walks[index]
        turns[index] = taken[walk.subject, walk.view]
        taken[walk.subject, walk.view] += 1
    return sorted(sorted(turns, key=turns.__getitem__)[:MOST_WALKS])


def calibrate_run(
    run: Run,
    store: Store,
    validation_indices: Sequence[int],
    device: str | torch.device = "auto",
) -> None:
    """Gives a finished run its calibration, unless it has one or has no validation subjects."""
    if is_calibrated(run) or holds_faces(store) or not validation_indices:
        return
    recogniser = load_recogniser(run, device)
    scenes = _views(recogniser, store, validation_indices, silent) + _synthetic_scenes(run, recogniser)
    save_calibration(run, Calibration(scenes))


def calibrate(
    run: PathLike,
    data: PathLike,
    *,
    namesakes: bool = False,
    replace: bool = False,
    out: PathLike | None = None,
    device: str | torch.device = "auto",
    progress: Progress = silent,
) -> Calibration:
    """Calibrates a finished run for the footage of a store, on the subjects who didn't train it.

    Args:
        run: a finished run.
        data: a store with at least five people who didn't train it.
        namesakes: a subject who only has the name of a training subject is someone else.
        replace: whether a calibration that the run already has may be lost.
        out: a new folder for a calibrated copy of the run, which then stays as it is.
    """
    trained, store = Run(run), Store(data)
    trained.check_store(store)
    if out is not None:
        refuse_existing(Path(out), folder=True)
    elif trained.is_bundled:
        raise GaitfastError(f"{run} is a part of gaitfast. Add --out FOLDER, which gets a calibrated copy.")
    elif is_calibrated(trained) and not replace:
        raise GaitfastError(f"{trained.path} is calibrated already. Add --replace to calibrate it anew.")
    scenes = _views(
        load_recogniser(trained, device), store, _unseen_walks(trained, store, namesakes), progress
    )
    if not scenes:
        raise GaitfastError(
            f"{store.path} has no view that the model knows in which {FEWEST_PEOPLE} new people walk."
        )
    if out is not None:
        with writing(Path(out)):
            Path(out).mkdir(parents=True, exist_ok=True)
            for file in (trained.model_file, trained.path / RECORD_FILE):
                shutil.copyfile(file, Path(out, file.name))
    save_calibration(Run(out or trained), calibration := Calibration(scenes, is_for_own_footage=True))
    return calibration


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
