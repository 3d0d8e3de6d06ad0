"""Calibrates a run, at the end of its training or later."""

import os
from collections.abc import Sequence

import torch

from gaitfast.core.progress import Progress, silent
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.evaluation.calibration.file import FEWEST_PEOPLE, Calibration, is_calibrated, save_calibration
from gaitfast.evaluation.calibration.measuring import measure
from gaitfast.runs import Run, subject_digests


def calibrate_run(
    run: Run,
    store: Store,
    validation_indices: Sequence[int],
    training_indices: Sequence[int],
    device: str | torch.device = "auto",
) -> None:
    """Gives a finished run its calibration, unless it has one or has no validation subjects."""
    if is_calibrated(run) or store.preprocessing.get("content") == "image":
        return
    if calibration := measure(run, store, validation_indices, training_indices, device):
        save_calibration(run, calibration)


def calibrate(
    run: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    namesakes: bool = False,
    replace: bool = False,
    device: str | torch.device = "auto",
    progress: Progress = silent,
) -> Calibration:
    """Calibrates a finished run on the subjects of a store that didn't train it.

    Args:
        namesakes: a subject who only has the name of a training subject is someone else.
        replace: whether a calibration that the run already has may be lost.
    """
    trained, store = Run(run), Store(data)
    trained.check_store(store)
    if is_calibrated(trained) and not replace:
        raise GaitfastError(f"{trained.path} is calibrated already. Add --replace to calibrate it anew.")
    calibration = measure(trained, store, _unseen_walks(trained, store, namesakes), [], device, progress)
    if calibration is None:
        raise GaitfastError(
            f"{store.path} has no view that the model knows in which {FEWEST_PEOPLE} new people walk."
        )
    save_calibration(trained, calibration)
    return calibration


def _unseen_walks(run: Run, store: Store, namesakes: bool) -> list[int]:
    copies = set(run.record.subjects.values())
    digests = subject_digests(store, range(len(store.walks)))
    others = {subject for subject, digest in digests.items() if digest not in copies}
    unseen = others if namesakes else others - run.record.subjects.keys()
    if len(unseen) < FEWEST_PEOPLE:
        hint = " If those with a training subject's name are other people, add --namesakes."
        raise GaitfastError(
            f"Calibration needs {FEWEST_PEOPLE} people who didn't train {run.path}, but of the "
            f"{len(digests)} in {store.path} only {len(unseen)} didn't.{hint if others != unseen else ''}"
        )
    return [index for index, walk in enumerate(store.walks) if walk.subject in unseen]
