"""GEIs or faces, grouped across views and partly hidden, and the contract of models that draw them."""

import json
import math
import re
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Annotated, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaitfast.core.schema import rule
from gaitfast.data import Store, Walk
from gaitfast.errors import GaitfastError
from gaitfast.models.settings import Settings
from gaitfast.protocols.labels import sample

SIDE = 64
MISSING = -1
LIKELIEST = "auto"  # in place of a view
IMAGES_AT_ONCE = 256
WHOLE = torch.ones(1, 1, 1, 1, dtype=torch.bool)  # the mask that hides nothing


_PATTERNS = re.compile(r"none|R0\.(?!0+$)[0-9]{1,3}|B([1-9]|[1-5][0-9]|6[0-3])")
Occlusion = Annotated[
    str,
    rule(
        "none, R and a share of pixels such as R0.5 (at most 0.999), or B and a block's side below 64",
        lambda pattern: bool(_PATTERNS.fullmatch(pattern)),
    ),
]


class ImageSettings(Settings):
    faces: bool = False
    occlusion: Occlusion = "none"


class Observed(NamedTuple):
    """Images, and how much each of their pixels counts. Where that is nothing, the image is 0."""

    images: Tensor  # [V, B, C, 64, 64]
    weights: Tensor  # from 0 to 1: [V, B, 1, 64, 64], or [V, B, 1, 1, 1] where no pixel is hidden


class ViewGenerator(ABC):
    """A recogniser that can also draw a subject in each view. Images are [B, C, 64, 64].

    Attributes:
        views: their names. Methods take views by their positions in this list.
        mean_images: [V, C, 64, 64], of the training examples.
        assumed: the views that it takes a store's views for, where those are others.
    """

    settings: ImageSettings
    views: list[str]
    mean_images: Tensor
    assumed: Mapping[str, str] = MappingProxyType({})

    @abstractmethod
    def infer(self, observed: Observed, views: Sequence[int]) -> Tensor:
        """The latents [B, d] that explain what is observed of B examples in these views."""

    @abstractmethod
    def generate(self, z: Tensor, view: int) -> Tensor:
        """The images that latents give in one view: on the host, and within the range of the pixels."""

    @abstractmethod
    def likeliest_view(self, image: Tensor, views: Sequence[int], weights: Tensor = WHOLE) -> int:
        """Which of these views explains one image best."""

    def assume_views(self, views: str | Mapping[str, str], present: Collection[str]) -> None:
        """Takes a store's views, of those `present`, for its own. "auto" is each walk's likeliest."""
        if isinstance(views, str) and views != LIKELIEST:
            raise GaitfastError(
                f"Give the model's view for each of the store's, or {LIKELIEST}; not '{views}'."
            )
        assumed = dict.fromkeys(present, LIKELIEST) if isinstance(views, str) else dict(views)
        if absent := [view for view in assumed if view not in present]:
            raise GaitfastError(f"The store has no view {absent[0]}. It has {sample(sorted(present))}.")
        self.view_numbers([view for view in assumed.values() if view != LIKELIEST])
        self.assumed = assumed

    def view_numbers(self, wanted: Sequence[str], advice: str = "") -> list[int]:
        if unknown := [view for view in wanted if view not in self.views]:
            raise GaitfastError(
                f"The model has generators for the views {', '.join(self.views)}, but none for "
                f"{sample(unknown)}. Name one of its views, or train it on data that has them.{advice}"
            )
        return [self.views.index(view) for view in wanted]


def holds_faces(store: Store) -> bool:
    return store.preprocessing.get("content") == "image"


def face_tensor(pixels: np.ndarray) -> Tensor:
    """Bytes as the face generators model them, in [−1, 1]."""
    return torch.tensor(pixels) / 127.5 - 1


def read_images(store: Store, indices: Sequence[int], settings: ImageSettings) -> Tensor:
    """[N, C, 64, 64]: faces, or GEIs in [0, 1]."""
    if settings.faces:
        return face_tensor(np.stack([store.frames(index)[0] for index in indices]))
    return torch.from_numpy(store.geis[list(indices), None])


def group_views(store: Store, indices: Iterable[int], views: Sequence[str]) -> np.ndarray:
    """[examples, views]: for each condition of each subject, the index of each view's walk, or MISSING."""
    rows: dict[tuple[str, str], list[int]] = defaultdict(lambda: [MISSING] * len(views))
    columns = {view: column for column, view in enumerate(views)}
    for index in indices:
        walk = store.walks[index]
        rows[walk.subject, walk.condition][columns[walk.view]] = index
    return np.array(list(rows.values()))


def draw_visible(pattern: str, seed: int, walks: Sequence[Walk]) -> Tensor:
    """bool [N, 1, 64, 64]. Each image's mask follows from the seed and its labels, in any store."""
    visible = np.ones((len(walks), SIDE, SIDE), bool)
    for mask, walk in zip(visible, walks, strict=True):
        labels = json.dumps([walk.subject, walk.condition, walk.view]).encode()
        random = np.random.default_rng([seed, zlib.crc32(labels)])
        if pattern.startswith("R"):
            mask.flat[random.permutation(mask.size)[: math.ceil(float(pattern[1:]) * mask.size)]] = False
        elif pattern.startswith("B"):
            side = int(pattern[1:])
            top, left = random.integers(SIDE - side + 1, size=2)
            mask[top : top + side, left : left + side] = False
    return torch.from_numpy(visible[:, None])


def observe(images: Tensor, visible: Tensor, settings: ImageSettings) -> Observed:
    """Drops the hidden pixels. With `mirror`, so does the walking direction."""
    images, weights = torch.where(visible, images, 0), visible.float()
    if settings.mirror:
        seen = weights + weights.flip(-1)
        images, weights = (images + images.flip(-1)) / seen.clamp(min=1), seen / 2
    return Observed(images, weights)


def read_examples(store: Store, walks: np.ndarray, settings: ImageSettings, occlusion: str) -> Observed:
    """Rows of `group_views`, each image behind its mask of this pattern."""
    indices = walks.T.flatten().tolist()
    visible = torch.from_numpy(walks.T != MISSING).reshape(-1, 1, 1, 1)
    if occlusion != "none":
        visible = visible & draw_visible(occlusion, settings.seed, [store.walks[index] for index in indices])
    observed = observe(read_images(store, indices, settings), visible, settings)
    return Observed(*(tensor.unflatten(0, walks.T.shape) for tensor in observed))
