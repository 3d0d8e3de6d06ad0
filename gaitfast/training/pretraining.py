"""Trains a model on synthetic walkers alone, as the bundled one was."""

from collections.abc import Mapping
from pathlib import Path

import torch

from gaitfast.core import distributed
from gaitfast.core.devices import choose_device
from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress, silent
from gaitfast.errors import GaitfastError
from gaitfast.imaging.align import preprocessing
from gaitfast.models.registry import find_method
from gaitfast.runs import Record, Run
from gaitfast.training.launch import seeded_model, trained_run

PROTOCOL = "pretraining"


def pretrain(
    method: str,
    run: PathLike,
    *,
    settings: Mapping[str, object] | None = None,
    checkpoint_every: int = 500,
    device: str | torch.device = "auto",
    tensorboard: bool = False,
    progress: Progress = silent,
) -> Run:
    """Trains on silhouettes of synthetic people, who are new in every step. It needs no data.

    The arguments are those of `train`, and the same call again resumes in the same way.
    """
    found = find_method(method)
    if not found.settings.PRETRAINING:
        raise GaitfastError(f"{method} can't be pretrained. Train it on a store.")
    record = Record(
        method=method,
        settings=found.choose_settings("default", {**found.settings.PRETRAINING, **(settings or {})}),
        protocol=PROTOCOL,
        preprocessing=preprocessing(colour=False),
        channels=1,
        views=["any"],
        subjects={},
        validation={},
        walks={},
        other_walks={},
    )
    with (
        distributed.joined(choose_device(device)) as device,
        trained_run(
            Path(run),
            record,
            lambda: found.pretrainer(seeded_model(record).to(device)),
            *(checkpoint_every, device, tensorboard, progress),
        ) as finished,
    ):
        return finished
