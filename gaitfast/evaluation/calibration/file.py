"""A run's calibration on the disk.

docs/identify.md specifies the format. Every later release must open the files that this one writes.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gaitfast.errors import GaitfastError
from gaitfast.runs import Run
from gaitfast.runs.tensors import load_tensors, save_tensors

FILE = "calibration.safetensors"
VERSION = 1
FEWEST_PEOPLE = 5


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
        if (version := int(tensors["version"])) > VERSION:
            raise GaitfastError(
                f"{file} is of version {version}, newer than the version {VERSION} that this gaitfast reads. "
                "Upgrade gaitfast."
            )
        if bytes(tensors["model"].tolist()).hex() != model_digest(run):
            raise GaitfastError(f"{file} was measured with another model than the one beside it. {cure}")
        pairs, people, trials = tensors["views"].T.tolist()
        scores = [part.numpy() for part in tensors["scores"].split(pairs)]
        views = list(map(Strangers, scores, people, trials))
        return Calibration(views, tensors["landmarks"], tensors["familiarity"].numpy())
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise GaitfastError(f"{file} is damaged ({error}). {cure}") from error
