"""A run's model, as something that people from videos can be shown to."""

import os

import torch

from gaitfast.data.store import CONTENTS
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import load_recogniser
from gaitfast.evaluation.calibration import model_digest
from gaitfast.imaging.align import preprocessing
from gaitfast.runs import Run
from gaitfast.runs.record import describe_differences


class Model:
    """`needs_colour` says whether it takes masked colour or masks. MvGSR only ever sees masks."""

    def __init__(self, run: str | os.PathLike[str], device: str | torch.device = "auto") -> None:
        self.run = Run(run)
        in_colour = _trained_in_colour(self.run)
        self.recogniser = load_recogniser(self.run, device)
        self.needs_colour = in_colour and self.recogniser.reads_frames
        self.digest = model_digest(self.run)


def _trained_in_colour(run: Run) -> bool:
    """Refuses a run whose frames weren't made as people are cut out of videos and silhouettes."""
    trained = run.record.preprocessing
    content = str(trained.get("content"))
    if content in CONTENTS and content not in ("silhouette", "masked-rgb"):
        raise GaitfastError(
            f"{run.path} was trained on {CONTENTS[content]}. To enroll and identify, train a model on walks: "
            "silhouettes, videos, or frames with masks."
        )
    colour = content == "masked-rgb"
    differences = describe_differences(
        {**trained, "channels": run.record.channels},
        {**preprocessing(colour), "channels": 3 if colour else 1},
    )
    if differences:
        raise GaitfastError(
            f"The data that trained {run.path} wasn't prepared as this gaitfast aligns walks: "
            f"{'; '.join(differences)}. Prepare silhouettes or videos with it, and train on those."
        )
    return colour
