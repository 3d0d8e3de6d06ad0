"""Rotation: one view's image gives a latent, and the other views' generators draw it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress, silent
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.generation.album import Album, blank_unless, new_album, safe_label, to_bytes, walk_name
from gaitfast.generation.inputs import (
    choose_view,
    load_generators,
    read_picture,
    refuse_options,
    split_store,
)
from gaitfast.models.views import (
    IMAGES_AT_ONCE,
    MISSING,
    WHOLE,
    ImageSettings,
    Observed,
    ViewGenerator,
    group_views,
    observe,
    read_examples,
)
from gaitfast.protocols.protocol import Protocol
from gaitfast.runs import Run
from gaitfast.runs.leaks import refuse_seen

Errors = dict[str, float]


class Rotated(NamedTuple):
    """B of a store's images in T other views."""

    indices: list[int]
    originals: Tensor  # [B, C, 64, 64]
    generated: Tensor  # [T, B, C, 64, 64]
    truth: Observed  # of weight 0 where the store lacks that view

    def columns(self, settings: ImageSettings) -> list[Tensor]:
        """Pictures of the originals, then of each view as generated and as it is."""
        truths = blank_unless(self.truth.weights, to_bytes(self.truth.images, settings))
        pairs = torch.stack([to_bytes(self.generated, settings), truths], 1)
        return [to_bytes(self.originals, settings), *pairs.flatten(0, 1)]


def rotation_headings(
    source: str, targets: Sequence[str], kinds: Sequence[str] = ("generated", "true")
) -> list[str]:
    """By default those of `Rotated.columns`."""
    return [f"original\n{source}".strip(), *(f"{kind}\n{view}" for view in targets for kind in kinds)]


@torch.no_grad()
def rotate_images(model: ViewGenerator, images: Tensor, source: int, targets: Sequence[int]) -> Tensor:
    """[T, B, C, 64, 64] on the host, from images [B, C, 64, 64] of the view `source`."""
    z = model.infer(Observed(images[None], images.new_ones(1, len(images), 1, 1, 1)), [source])
    return torch.stack([model.generate(z, view) for view in targets])


def pair_views(store: Store, indices: Sequence[int], source: str, targets: Sequence[str]) -> np.ndarray:
    """[images, 1 + T]: each image of the source view, then its subject and condition in each target view."""
    views = list(dict.fromkeys([source, *targets]))
    if not any(store.walks[index].view == source for index in indices):
        raise GaitfastError(f"None of the test images in {store.path} has the view {source}.")
    rows = group_views(store, (index for index in indices if store.walks[index].view in views), views)
    return rows[rows[:, 0] != MISSING][:, [0, *map(views.index, targets)]]


def rotate_pairs(
    model: ViewGenerator, store: Store, pairs: np.ndarray, source: int, targets: Sequence[int]
) -> Iterator[Rotated]:
    for start in range(0, len(pairs), IMAGES_AT_ONCE):
        rows = pairs[start : start + IMAGES_AT_ONCE]
        images, weights = read_examples(store, rows, model.settings, "none")
        generated = rotate_images(model, images[0], source, targets)
        yield Rotated(rows[:, 0].tolist(), images[0], generated, Observed(images[1:], weights[1:]))


class RotationTally:
    """Mean absolute differences from the true images, of the generated ones and of each view's mean image."""

    def __init__(self, model: ViewGenerator, targets: Sequence[int]) -> None:
        self.means = model.mean_images[list(targets), None].cpu()
        self.sums = torch.zeros(3, len(targets), dtype=torch.double)

    def add(self, rotated: Rotated) -> None:
        truth, known = rotated.truth.images, rotated.truth.weights.flatten(1)
        errors = [(guess - truth).abs().mean((2, 3, 4)) * known for guess in (rotated.generated, self.means)]
        self.sums += torch.stack([*errors, known]).sum(2)

    def errors(self, names: Sequence[str]) -> dict[str, Errors]:
        return {
            name: {"error": error / count, "mean_image_error": baseline / count, "images": int(count)}
            for name, (error, baseline, count) in zip(names, self.sums.T.tolist(), strict=True)
            if count
        }


def rotation_errors(
    run: PathLike,
    store: PathLike,
    indices: Sequence[int],
    source: str,
    targets: Sequence[str],
    *,
    device: str | torch.device = "auto",
) -> dict[str, Errors]:
    """Rotates those of the images that have the view `source`, and compares them with those of the targets.

    Returns:
        For each target that has true images: their number, `images`; the mean absolute `error` of a pixel;
        and `mean_image_error`, the same for the mean of that view's training images.
    """
    run, store = Run(run), Store(store)
    run.check_store(store)
    model = load_generators(run, device)
    first, *others = model.view_numbers([source, *targets])
    tally = RotationTally(model, others)
    for rotated in rotate_pairs(model, store, pair_views(store, indices, source, targets), first, others):
        tally.add(rotated)
    return tally.errors(targets)


@dataclass(frozen=True)
class Rotation:
    folder: str
    images: int
    view: str  # of the originals
    targets: list[str]
    errors: dict[str, Errors]  # as `rotation_errors` gives them; empty where the truth isn't known


def rotate(
    run: PathLike,
    source: PathLike,
    out: PathLike,
    *,
    view: str | None = None,
    targets: Sequence[str] | None = None,
    protocol: PathLike | Protocol | None = None,
    device: str | torch.device = "auto",
    progress: Progress = silent,
) -> Rotation:
    """Turns a face or a GEI into other views, and writes them as PNGs in the new folder `out`.

    Args:
        source: an image file; or a store, whose test images are rotated and compared with the truth.
        view: the originals'. For a file, by default the one with the lowest energy. For a store, by default
            a face protocol's source, or else the model's first view.
        targets: by default a face protocol's, or else all the model's views.
        protocol: picks a store's test images. By default the one that trained the run.
    """
    trained = Run(run)
    model = load_generators(trained, device)
    if not Path(source).is_dir():
        refuse_options("an image file", protocol=protocol)
        return _rotate_file(model, Path(source), Path(out), view, list(dict.fromkeys(targets or model.views)))

    store, chosen, _, test = split_store(trained, source, protocol)
    refuse_seen(trained, store, chosen, test)
    view = view or (chosen.rotation.source if chosen.rotation else model.views[0])
    usual = chosen.rotation.targets if chosen.rotation and view == chosen.rotation.source else model.views
    names = list(dict.fromkeys(targets or usual))
    first, *others = model.view_numbers([view, *names])
    pairs, tally, done = pair_views(store, test, view, names), RotationTally(model, others), 0
    with new_album(Path(out), len(pairs), rotation_headings(view, names)) as album:
        for rotated in rotate_pairs(model, store, pairs, first, others):
            tally.add(rotated)
            album.show(rotated.columns(model.settings))
            for index, images in zip(rotated.indices, rotated.generated.unbind(1), strict=True):
                _save_views(album, f"{walk_name(index, store.walks[index])}_to_", names, images, model)
            done += len(rotated.indices)
            progress("Rotating", done, len(pairs))
    return Rotation(os.fspath(out), done, view, names, tally.errors(names))


def _rotate_file(
    model: ViewGenerator, file: Path, out: Path, view: str | None, targets: list[str]
) -> Rotation:
    numbers, original = model.view_numbers(targets), read_picture(file, model)
    source = choose_view(model, view, original, WHOLE)
    generated = rotate_images(model, observe(original, WHOLE, model.settings).images, source, numbers)
    with new_album(out, 1, rotation_headings(model.views[source], targets, ["generated"])) as album:
        album.show([to_bytes(images, model.settings) for images in (original, *generated)])
        _save_views(album, "view_", targets, generated[:, 0], model)
    return Rotation(os.fspath(out), 1, model.views[source], targets, {})


def _save_views(
    album: Album, prefix: str, views: Sequence[str], images: Tensor, model: ViewGenerator
) -> None:
    labels = list(map(safe_label, views))
    if len({label.casefold() for label in labels}) < len(labels):
        labels = [f"{position}-{label}" for position, label in enumerate(labels)]
    for label, picture in zip(labels, to_bytes(images, model.settings), strict=True):
        album.save(prefix + label, picture)
