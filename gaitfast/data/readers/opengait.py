"""OpenGait's pickles: a folder for each walk, with an array of silhouettes, one of colour frames, or both."""

import glob
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from gaitfast.core.names import printable
from gaitfast.data import benchmarks
from gaitfast.data.layouts import Labels, Layout, include_option
from gaitfast.data.pickles import decode_array
from gaitfast.data.readers.base import Plan, Reader, Request, sample
from gaitfast.data.sources import Bundle, File, Source
from gaitfast.errors import GaitfastError
from gaitfast.imaging import limits
from gaitfast.imaging.align import MIN_FRAMES, TOO_SHORT, Shot, align_walk
from gaitfast.imaging.bodies import MIN_HEIGHT_PIXELS
from gaitfast.imaging.images import check_size
from gaitfast.imaging.levels import mask_from, two_colour_mask
from gaitfast.imaging.pictures import fit_height, mean_picture
from gaitfast.imaging.skips import Skip, UnusableFrame
from gaitfast.imaging.walks import AlignedWalk, Outcome, Walk

SUFFIXES = (".pkl",)
LAYOUTS = (Layout.generic("subject/condition/view"), *benchmarks.LAYOUTS)
NO_FRAMES = "neither silhouettes [T, H, W] nor colour frames [T, 3, H, W]"

_MIN_BLACK = 0.3  # of colour frames whose background is masked out already
_MASK_SAMPLES = 4
_MAX_RATIO = 4  # of a box's width to its height
# Arrays that pass for a camera's frames, and SUSTech1K's copies of only those frames that its LiDAR saw too.
_NOT_THE_CAMERA = re.compile(r"lidar|pcd|depth|heatmap|parsing|flow|skeleton|sync-", re.IGNORECASE)


@dataclass(frozen=True)
class _Frames:
    """One pickle's frames."""

    file: File
    array: np.ndarray  # uint8 [T, H, W] or [T, H, W, 3]

    @property
    def is_aligned(self) -> bool:
        return "aligned" in self.file.name.lower()


@dataclass(frozen=True)
class _Choice:
    """What a walk's folder gives for one content. Silhouettes have no colour, and "rgb" has no masks."""

    masks: _Frames | None
    colour: _Frames | None


def entries(source: Source) -> list[Bundle]:
    folders = defaultdict(list)
    for file in sorted(source.files, key=lambda file: file.path):
        if file.has_suffix(SUFFIXES):
            folders[file.path.rpartition("/")[0]].append(file)
    return [Bundle(path or files[0].path, files) for path, files in folders.items()]


def plan(walks: Mapping[Labels, Bundle], request: Request) -> Plan:
    cameras = {
        labels: replace(walk, files=[file for file in walk.files if not _NOT_THE_CAMERA.search(file.name)])
        for labels, walk in walks.items()
    }
    if any(walk.files for walk in cameras.values()):
        walks = cameras
    elif not request.include:
        first = next(iter(walks.values()))
        raise _ambiguous(first.files, "pickles that don't seem to come from a camera")
    offers = list(sample(partial(_offer, request.content), list(walks.values()), 5))
    contents = [content for content, _ in offers]
    content = max(contents, key=contents.count, default="silhouette")
    used = [names for offered, names in offers if offered == content][:1]
    return Plan(content, {key: partial(_read, key, walks[key], content) for key in walks}, used=used)


def _offer(wanted: str | None, bundle: Bundle) -> tuple[str, str]:
    """The wanted content if the walk has it, or else its best; and the files that give it."""
    arrays = _load(bundle)
    for content in (*filter(None, [wanted]), "masked-rgb", "silhouette", "rgb"):
        if choice := _choose(arrays, content):
            names = dict.fromkeys(frames.file.name for frames in (choice.colour, choice.masks) if frames)
            return content, printable(f"in each folder, files such as {' with '.join(names)}")
    raise UnusableFrame(NO_FRAMES)


def _choose(arrays: list[_Frames], content: str) -> _Choice | None:
    silhouettes = [frames for frames in arrays if frames.array.ndim == 3]
    if content == "silhouette" and silhouettes:
        return _Choice(_only(silhouettes, aligned=True), None)
    colours = [frames for frames in arrays if frames.array.ndim == 4]
    if not colours or content not in ("masked-rgb", "silhouette", "rgb"):
        return None
    colour = _only(colours, aligned=True)
    if content == "rgb":
        return _Choice(None, colour)
    # Aligned silhouettes have moved and grown, so they don't cover raw frames even where the sizes agree.
    is_raw = "raw" in colour.file.name.lower()
    fitting = [
        s for s in silhouettes if s.array.shape == colour.array.shape[:3] and not (is_raw and s.is_aligned)
    ]
    if fitting:
        masks = _only(fitting, aligned=colour.is_aligned)
    elif (lit := colour.array.max(-1) > 0).mean() < 1 - _MIN_BLACK:
        masks = _Frames(colour.file, lit.view(np.uint8))
    else:
        return None
    return _Choice(masks, colour if content == "masked-rgb" else None)


def _only(candidates: list[_Frames], *, aligned: bool) -> _Frames:
    best = [frames for frames in candidates if frames.is_aligned == aligned] or candidates
    if len(best) > 1:
        raise _ambiguous([frames.file for frames in best], "several pickles that could be the walk's frames")
    return best[0]


def _ambiguous(files: list[File], what: str) -> GaitfastError:
    folder = files[0].path.rpartition("/")[0]
    view = glob.escape(folder.rpartition("/")[2])  # in the names, and another for each walk
    patterns = (glob.escape(file.name).replace(view, "*") if view else file.name for file in files)
    lines = [
        f"{folder or 'The source'} has {what}. Choose one, or one of colour and one of masks. If they are "
        "different walks, name them in a manifest:",
        *(f"{include_option(pattern)}  ({file.name})" for pattern, file in zip(patterns, files, strict=True)),
    ]
    return GaitfastError("\n  ".join(map(printable, lines)))


def _read(labels: Labels, bundle: Bundle, content: str) -> Outcome:
    try:
        choice = _choose(_load(bundle), content)
    except UnusableFrame as cause:
        return None, [Skip("walk", bundle.path, str(cause))]
    if choice and choice.masks:
        masks, colour = choice.masks.array, choice.colour
        widths = _widths(bundle, choice.masks)
        shots = (
            Shot(
                f"{bundle.path}[{index}]",
                partial(_stretch, masks[index], width),
                None if colour is None else partial(_stretch, colour.array[index], width),
            )
            for index, width in enumerate(widths)
        )
        return align_walk(labels, bundle.path, shots)
    if choice and choice.colour:
        return _scale(labels, bundle.path, choice.colour.array)
    return None, [Skip("walk", bundle.path, f"lacks what the other walks have ({content})")]


def _widths(bundle: Bundle, frames: _Frames) -> list[int]:
    """Each frame's true width. Crops that were stretched to squares have their boxes' shapes beside them.

    Those are width over height for CASIA-B* and CCPG, and height and width for SUSTech1K.
    """
    length, height, width = frames.array.shape
    for file in bundle.files if height == width and not frames.is_aligned else []:
        with suppress(UnusableFrame), np.errstate(all="ignore"):
            boxes = decode_array(file.read()) if "ratio" in file.name.lower() else np.empty(0)
            ratios = boxes[:, 1] / boxes[:, 0] if boxes.shape == (length, 2) else boxes.ravel()
            if len(ratios) == length and ((ratios > 0) & (ratios < _MAX_RATIO)).all():
                return np.ceil(ratios * height).astype(int).tolist()
    return [width] * length


def _stretch(frame: np.ndarray, width: int) -> np.ndarray:
    if width == frame.shape[1]:
        return frame.copy()
    if frame.ndim == 2 and frame.max() == 1:  # or resizing would round its soft edge away
        frame = frame * np.uint8(255)
    return cv2.resize(frame, (width, len(frame)), interpolation=cv2.INTER_AREA)


def _scale(labels: Labels, where: str, colour: np.ndarray) -> Outcome:
    """Without masks there is no body to align, so OpenGait's own crop stands."""
    if len(colour) < MIN_FRAMES:
        return None, [Skip("walk", where, TOO_SHORT)]
    frames = np.stack([fit_height(frame) for frame in colour]).transpose(0, 3, 1, 2)
    return AlignedWalk(Walk(*labels, len(frames)), frames, None, mean_picture(frames)), []


def _load(bundle: Bundle) -> list[_Frames]:
    """The pickles that hold frames. Some sets keep poses and aspect ratios beside them."""
    found, causes = [], []
    for file in bundle.files:
        try:
            found.append(_Frames(file, _frames(file)))
        except UnusableFrame as cause:
            causes.append(cause)
    if not found:
        raise causes[0] if causes else UnusableFrame("no pickle from the camera")
    return found


def _frames(file: File) -> np.ndarray:
    """uint8 `[T, H, W]` or `[T, H, W, 3]`."""
    array = decode_array(file.read(limits.MAX_PICKLE_BYTES))
    if array.ndim == 4 and array.shape[1] in (1, 3):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim == 4 and array.shape[3] == 1:
        array = array[..., 0]
    if array.ndim < 3 or array.shape[3:] not in ((), (3,)) or min(array.shape[1:3]) < MIN_HEIGHT_PIXELS:
        raise UnusableFrame(NO_FRAMES)
    if not len(array):
        raise UnusableFrame(TOO_SHORT)
    if len(array) > limits.MAX_WALK_FRAMES:
        raise UnusableFrame(f"past the limit of {limits.MAX_WALK_FRAMES:,} frames a walk")
    check_size(*array.shape[1:3])
    if array.dtype != np.uint8:
        if not 0 <= array.min() <= (peak := array.max()) <= 255:
            raise UnusableFrame("its values are outside 0 to 255")
        scale = np.float32(255 if peak <= 1 else 1)  # frame by frame, or the floats would outgrow the limit
        array = np.stack([np.rint(frame * scale).astype(np.uint8) for frame in array])
    is_named_colour = "rgb" in file.name.lower() or _NOT_THE_CAMERA.search(file.name)
    if array.ndim == 4 and not is_named_colour and _are_masks(array):
        return np.stack([mask_from(frame.copy()) for frame in array])
    return array


def _are_masks(colour: np.ndarray) -> bool:
    """Whether frames from all over the walk have two flat colours, as masks in a colour map do."""
    masks = [two_colour_mask(frame.copy()) for frame in colour[:: -(-len(colour) // _MASK_SAMPLES)]]
    return all(mask is not None for mask in masks) and any(np.any(mask) for mask in masks)


READER = Reader("OpenGait's pickles", SUFFIXES, LAYOUTS, entries, plan)
