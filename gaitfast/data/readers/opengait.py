"""OpenGait's pickles: a folder for each walk, with an array of silhouettes, one of colour frames, or both."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from gaitfast.data.entries import Bundle, File
from gaitfast.data.layouts import Labels, Layout
from gaitfast.data.pickles import decode_array
from gaitfast.data.readers.base import Plan, Reader, Request, sample
from gaitfast.data.sources import Source
from gaitfast.imaging import limits
from gaitfast.imaging.align import MIN_FRAMES, TOO_SHORT, Shot, align_walk
from gaitfast.imaging.bodies import MIN_HEIGHT_PIXELS
from gaitfast.imaging.images import check_size
from gaitfast.imaging.pictures import fit_height, mean_picture
from gaitfast.imaging.skips import Skip, UnusableFrame
from gaitfast.imaging.walks import AlignedWalk, Outcome, Walk

SUFFIXES = (".pkl",)
LAYOUTS = (
    Layout(
        "subject/condition/view/view.pkl",
        r"(?P<subject>[^/]+)/(?P<condition>[^/]+)/(?P<view>[^/]+)",
        generic=True,
    ),
)
NO_FRAMES = "neither silhouettes [T, H, W] nor colour frames [T, 3, H, W]"

_MIN_BLACK = 0.3  # of colour frames whose background is masked out already


class _Arrays(NamedTuple):
    """uint8; at least one of them is there."""

    silhouettes: np.ndarray | None  # [T, H, W]
    colour: np.ndarray | None  # [T, H, W, 3]

    def masks(self) -> np.ndarray | None:
        """Those of the colour frames."""
        if self.colour is None:
            return None
        if self.silhouettes is not None and self.silhouettes.shape == self.colour.shape[:3]:
            return self.silhouettes
        lit = self.colour.max(-1) > 0
        return lit.view(np.uint8) if lit.mean() < 1 - _MIN_BLACK else None

    def contents(self) -> list[str]:
        """What a store can hold of them, the best first."""
        masked = self.masks() is not None
        offers = {"masked-rgb": masked, "silhouette": masked or self.silhouettes is not None}
        return [content for content in offers if offers[content]] + ["rgb"] * (self.colour is not None)


def entries(source: Source) -> list[Bundle]:
    folders = defaultdict(list)
    for file in sorted(source.files, key=lambda file: ("aligned" not in file.name, file.path)):
        if file.has_suffix(SUFFIXES):
            folders[file.path.rpartition("/")[0]].append(file)
    return [Bundle(path or files[0].path, files) for path, files in folders.items()]


def plan(walks: Mapping[Labels, Bundle], request: Request) -> Plan:
    offers = [arrays.contents() for arrays in sample(_load, list(walks.values()), 5)] or [["silhouette"]]
    offered = max(offers, key=offers.count)
    content = request.content if request.content in offered else offered[0]
    return Plan(content, {labels: partial(_read, labels, walks[labels], content) for labels in walks})


def _read(labels: Labels, bundle: Bundle, content: str) -> Outcome:
    try:
        arrays = _load(bundle)
    except UnusableFrame as cause:
        return None, [Skip("walk", bundle.path, str(cause))]
    if content == "rgb" and arrays.colour is not None:
        return _scale(labels, bundle.path, arrays.colour)
    masks = (
        arrays.silhouettes if content == "silhouette" and arrays.silhouettes is not None else arrays.masks()
    )
    if masks is None:
        return None, [Skip("walk", bundle.path, f"lacks what the other walks have ({content})")]
    colour = arrays.colour if content == "masked-rgb" else None
    shots = (
        Shot(f"{bundle.path}[{index}]", mask.copy, None if colour is None else colour[index].view)
        for index, mask in enumerate(masks)
    )
    return align_walk(labels, bundle.path, shots)


def _scale(labels: Labels, where: str, colour: np.ndarray) -> Outcome:
    """Without masks there is no body to align, so OpenGait's own crop stands."""
    if len(colour) < MIN_FRAMES:
        return None, [Skip("walk", where, TOO_SHORT)]
    frames = np.stack([fit_height(frame) for frame in colour]).transpose(0, 3, 1, 2)
    return AlignedWalk(Walk(*labels, len(frames)), frames, None, mean_picture(frames)), []


def _load(bundle: Bundle) -> _Arrays:
    """The first array of each kind. Some sets keep poses and aspect ratios beside them."""
    found: dict[int, np.ndarray] = {}
    causes = []
    for file in bundle.files:
        try:
            frames = _frames(file)
            found.setdefault(frames.ndim, frames)
        except UnusableFrame as cause:
            causes.append(cause)
    if not found:
        raise causes[0]
    return _Arrays(found.get(3), found.get(4))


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
    if array.dtype == np.uint8:
        return array
    if not 0 <= array.min() <= (peak := array.max()) <= 255:
        raise UnusableFrame("its values are outside 0 to 255")
    return np.rint(array * np.float32(255 if peak <= 1 else 1)).astype(np.uint8)


READER = Reader("OpenGait's pickles", SUFFIXES, LAYOUTS, entries, plan)
