"""How people are found in a video: the options that every command on videos shares."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gaitfast.errors import GaitfastError

if TYPE_CHECKING:
    from gaitfast.video.masks import Masker

Source = str | os.PathLike[str]

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv"),
)
EMPTY_ROOM = "bkgrd"  # the condition of CASIA-B's clips with nobody in them
NETWORKS = ("maskrcnn", "detr-sam")
METHODS = ("auto", "background", *NETWORKS)
FRAME_RATE = 25.0

_CASIA_B = re.compile(r"(\d{3})-([a-z]{2}-\d\d)-(\d{3}\.\w+)", re.IGNORECASE)


@dataclass(frozen=True)
class VideoOptions:
    """How people are found.

    Attributes:
        masks: one of `METHODS`, the path of a folder or a video of masks, or a `Masker`. "auto" is the
            background model, and refuses a camera that moves; "background" only warns of one.
        background: a clip or a picture of the empty scene, for the background model.
        weights: for "maskrcnn", a file; for "detr-sam", a folder that holds `detr` and `sam`.
        frame_rate: of frames that have no times of their own.
        device: where a network runs.
    """

    masks: "Source | Masker" = "auto"
    background: Source | None = None
    weights: Source | None = None
    frame_rate: float = FRAME_RATE
    device: str = "auto"

    def __post_init__(self) -> None:
        is_path = isinstance(self.masks, (str, os.PathLike)) and self.masks not in METHODS
        if is_path and not Path(self.masks).exists():  # type: ignore[arg-type]
            raise GaitfastError(
                f"--masks must be {', '.join(METHODS)} or a path that exists, not '{self.masks}'."
            )
        if self.background is not None and not self.models_background:
            raise GaitfastError("--background goes with --masks auto or background only.")
        if self.weights is not None and self.masks not in NETWORKS:
            raise GaitfastError(f"--weights needs --masks {' or '.join(NETWORKS)}.")
        for path in (self.background, self.weights):
            if path is not None and not Path(path).exists():
                raise GaitfastError(f"{path} doesn't exist.")
        if not 0 < self.frame_rate < math.inf:
            raise GaitfastError(f"--frame-rate must be a positive number, not {self.frame_rate}.")

    @property
    def models_background(self) -> bool:
        return self.masks in ("auto", "background")


def empty_room_beside(video: Path) -> Path | None:
    """CASIA-B's clip of the empty room for this walk, if it lies in the same folder."""
    if not (match := _CASIA_B.fullmatch(video.name)):
        return None
    clip = video.with_name(f"{match[1]}-{EMPTY_ROOM}-{match[3]}")
    return clip if clip.is_file() else None
