"""How people are found in a video, and the error when they can't be. Loads neither FFmpeg nor torch."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gaitfast.core.files import PathLike
from gaitfast.core.names import printable
from gaitfast.errors import GaitfastError
from gaitfast.imaging import limits

if TYPE_CHECKING:
    from gaitfast.video.masks import Masker

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv"),
)
EMPTY_ROOM = "bkgrd"  # the condition of CASIA-B's clips with nobody in them
NETWORKS = ("maskrcnn", "detr-sam")
METHODS = ("auto", "background", *NETWORKS)
FRAME_RATE = 25.0
MAX_SIDE = 16_384

_CASIA_B = re.compile(r"(\d{3})-([a-z]{2}-\d\d)-(\d{3}\.\w+)", re.IGNORECASE)


@dataclass(frozen=True)
class VideoOptions:
    """How people are found.

    Attributes:
        masks: "auto", "background", "maskrcnn", "detr-sam", the path of a folder or a video of masks,
            or a `Masker`. "auto" and "background" are the background model with the bundled segmenter.
        background: a clip or a picture of the empty scene, for the background model.
        weights: for "maskrcnn", a file; for "detr-sam", a folder that holds `detr` and `sam`.
        frame_rate: of frames that have no times of their own.
        device: where a mask network, or the gait model, runs.
    """

    masks: "PathLike | Masker" = "auto"
    background: PathLike | None = None
    weights: PathLike | None = None
    frame_rate: float = FRAME_RATE
    device: str = "auto"

    def __post_init__(self) -> None:
        if self.has_own_masks and not Path(self.masks).exists():  # type: ignore[arg-type]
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
        """Whether the background model makes the masks."""
        return self.masks in ("auto", "background")

    @property
    def has_own_masks(self) -> bool:
        """Whether `masks` is the path of one video's masks."""
        return isinstance(self.masks, str | os.PathLike) and self.masks not in METHODS


DEFAULT_OPTIONS = VideoOptions()


def empty_room_beside(video: Path) -> Path | None:
    """CASIA-B's clip of the empty room for this walk, if it lies in the same folder."""
    if not (match := _CASIA_B.fullmatch(video.name)):
        return None
    clip = video.with_name(f"{match[1]}-{EMPTY_ROOM}-{match[3]}")
    return clip if clip.is_file() else None


class UnusableVideo(GaitfastError):
    """A video or a folder of frames that can't be read, or in which nobody can be followed.

    Attributes:
        cause: what is wrong, worded alike for all such videos.
        detail: the particulars, and what to do.
    """

    def __init__(self, cause: str, detail: str = "", source: object = None) -> None:
        super().__init__(cause, detail, source)
        self.cause, self.detail, self.source = cause, detail, source

    def __str__(self) -> str:
        name = printable(str(self.source or "the video"))
        return f"Can't use {name}: {self.cause}. {self.detail}".rstrip()


def checked_shape(height: int, width: int, path: Path) -> tuple[int, int]:
    if height * width > limits.MAX_IMAGE_PIXELS or max(height, width) > MAX_SIDE:
        cause = f"its frames are past the limit of {limits.MAX_IMAGE_PIXELS:,} pixels, {MAX_SIDE:,} a side"
        raise UnusableVideo(cause, f"They are {width}×{height}.", path)
    return height, width
