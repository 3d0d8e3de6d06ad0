"""Rotates or completes an image file or a store's images, and writes the pictures."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gaitfast.core.progress import Progress, silent
from gaitfast.data import Store, Walk
from gaitfast.errors import GaitfastError
from gaitfast.generation.completion import (
    Completed,
    CompletionTally,
    choose_occlusion,
    complete_images,
    complete_walks,
)
from gaitfast.generation.loading import load_generators, read_picture, read_visible
from gaitfast.generation.pictures import Album, new_album, safe_label, to_bytes, walk_name
from gaitfast.generation.rotation import Errors, RotationTally, pair_views, rotate_images, rotate_pairs
from gaitfast.models.inference import likeliest_view
from gaitfast.models.mvgsr import Mvgsr, view_numbers
from gaitfast.models.observations import WHOLE, draw_visible, observe
from gaitfast.runs import Run, subject_digests

if TYPE_CHECKING:
    from gaitfast.evaluation.protocol import Protocol

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Rotation:
    folder: str
    images: int
    view: str  # of the originals
    targets: list[str]
    errors: dict[str, Errors]  # as `rotation_errors` gives them; empty where the truth isn't known


@dataclass(frozen=True)
class Completion:
    folder: str
    images: int
    occlusion: str | None  # None for a mask of the user's, under which the truth isn't known
    error: float | None = None  # as `completion_errors` gives them
    mean_fill_error: float | None = None


def rotate(
    run: PathLike,
    source: PathLike,
    out: PathLike,
    *,
    view: str | None = None,
    targets: Sequence[str] | None = None,
    protocol: "PathLike | Protocol | None" = None,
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
    model, views = load_generators(trained, device), trained.record.views
    if not Path(source).is_dir():
        _refuse("an image file", protocol=protocol)
        return _rotate_file(
            model, views, Path(source), Path(out), view, list(dict.fromkeys(targets or views))
        )

    store, chosen, _, test = _split(trained, source, protocol)
    view = view or (chosen.rotation.source if chosen.rotation else views[0])
    usual = chosen.rotation.targets if chosen.rotation and view == chosen.rotation.source else views
    names = list(dict.fromkeys(targets or usual))
    first, *others = view_numbers(views, [view, *names])
    pairs, tally, done = pair_views(store, test, view, names), RotationTally(model, others), 0
    with new_album(Path(out), len(pairs)) as album:
        for rotated in rotate_pairs(model, store, pairs, first, others):
            tally.add(rotated)
            album.show(rotated.columns(model.settings))
            for index, images in zip(rotated.indices, rotated.generated.unbind(1), strict=True):
                _save_views(album, f"{walk_name(index, store.walks[index])}_to_", names, images, model)
            done += len(rotated.indices)
            progress("Rotating", done, len(pairs))
    return Rotation(os.fspath(out), done, view, names, tally.errors(names))


def _rotate_file(
    model: Mvgsr, views: list[str], file: Path, out: Path, view: str | None, targets: list[str]
) -> Rotation:
    numbers, original = view_numbers(views, targets), read_picture(file, model)
    source = _choose_view(model, views, view, original, WHOLE)
    generated = rotate_images(model, observe(original, WHOLE, model.settings).images, source, numbers)
    with new_album(out, 1) as album:
        album.show([to_bytes(images, model.settings) for images in (original, *generated)])
        _save_views(album, "view_", targets, generated[:, 0], model)
    return Rotation(os.fspath(out), 1, views[source], targets, {})


def _save_views(album: Album, prefix: str, views: Sequence[str], images: Tensor, model: Mvgsr) -> None:
    labels = list(map(safe_label, views))
    if len({label.casefold() for label in labels}) < len(labels):
        labels = [f"{position}-{label}" for position, label in enumerate(labels)]
    for label, picture in zip(labels, to_bytes(images, model.settings), strict=True):
        album.save(prefix + label, picture)


def complete(
    run: PathLike,
    source: PathLike,
    out: PathLike,
    *,
    mask: PathLike | None = None,
    occlusion: str | None = None,
    view: str | None = None,
    held_out: bool = False,
    protocol: "PathLike | Protocol | None" = None,
    device: str | torch.device = "auto",
    progress: Progress = silent,
) -> Completion:
    """Fills in hidden pixels, and writes the results as PNGs in the new folder `out`.

    Args:
        source: an image file; or the store that trained the run, whose training images are completed.
        mask: for a file, an image of its size that is white where the file is to be filled in.
        occlusion: without a mask, the pattern that hides pixels. By default the run's.
        view: a file's. By default the one with the lowest energy.
        held_out: complete a store's test images instead, each from its own pixels alone.
        protocol: splits a store's images. By default the one that trained the run.
    """
    trained = Run(run)
    model, views = load_generators(trained, device), trained.record.views
    if not Path(source).is_dir():
        _refuse("an image file", protocol=protocol, held_out=held_out)
        return _complete_file(model, views, Path(source), Path(out), mask, occlusion, view)

    _refuse("a store", mask=mask, view=view)
    pattern, tally = choose_occlusion(model.settings, occlusion), CompletionTally(model)
    store, chosen, training, test = _split(trained, source, protocol)
    indices = test if held_out else _own_training_images(trained, store, training)
    if not indices:
        raise chosen.misfit(store.walks, "no test images")
    view_numbers(views, sorted({store.walks[index].view for index in indices}))
    with new_album(Path(out), len(indices)) as album:
        for completed in complete_walks(model, views, store, indices, pattern, together=not held_out):
            tally.add(completed)
            album.show(columns := completed.columns(model.settings))
            for index, picture in zip(completed.indices, columns[1], strict=True):
                album.save(walk_name(index, store.walks[index]), picture)
            progress("Completing", tally.images, len(indices))
    return _completion(out, pattern, tally)


def _complete_file(
    model: Mvgsr,
    views: list[str],
    file: Path,
    out: Path,
    mask: PathLike | None,
    occlusion: str | None,
    view: str | None,
) -> Completion:
    original, pattern = read_picture(file, model), None
    if mask is None:
        pattern = choose_occlusion(model.settings, occlusion)
        visible = draw_visible(pattern, model.settings.seed, [Walk("", "", "", 1)])
    else:
        _refuse("an image with a mask", occlusion=occlusion)
        visible = read_visible(Path(mask), file, model)
    number = _choose_view(model, views, view, original, visible)
    completed = Completed([], number, original, visible, complete_images(model, original, visible, number))
    with new_album(out, 1) as album:
        seen, filled, truth = completed.columns(model.settings)
        album.show([seen, filled, truth] if pattern else [seen, filled])
        album.save("completed", filled[0])
    if pattern is None:
        return Completion(os.fspath(out), 1, None)
    tally = CompletionTally(model)
    tally.add(completed)
    return _completion(out, pattern, tally)


def _completion(out: PathLike, pattern: str, tally: CompletionTally) -> Completion:
    errors = tally.errors()
    return Completion(os.fspath(out), tally.images, pattern, errors["error"], errors["mean_fill_error"])


def _choose_view(model: Mvgsr, views: list[str], view: str | None, image: Tensor, visible: Tensor) -> int:
    candidates = view_numbers(views, views if view is None else [view])
    images, weights = observe(image, visible, model.settings)
    number = likeliest_view(model, images, candidates, weights)
    if len(candidates) > 1:
        logger.info("The image is taken to have the view %s, which explains it best.", views[number])
    return number


def _split(
    run: Run, data: PathLike, protocol: "PathLike | Protocol | None"
) -> "tuple[Store, Protocol, list[int], list[int]]":
    from gaitfast.evaluation.protocol import load_protocol  # evaluation imports this package

    store = Store(data)
    run.check_store(store)
    try:
        chosen = load_protocol(run.record.protocol if protocol is None else protocol)
    except GaitfastError as error:
        if protocol is not None:
            raise
        raise GaitfastError(
            f"{run.path} was trained with the protocol {run.record.protocol}, which isn't built in. "
            "Give its file as the protocol."
        ) from error
    return store, chosen, *chosen.split(store.walks)


def _own_training_images(run: Run, store: Store, training: Sequence[int]) -> list[int]:
    indices = [index for index in training if store.walks[index].subject not in run.record.validation]
    if subject_digests(store, indices) != run.record.subjects:
        raise GaitfastError(
            f"{run.path} wasn't trained on these images of {store.path}. Give the store and the protocol "
            "that trained it, or complete held-out images."
        )
    return indices


def _refuse(source: str, **options: object) -> None:
    if given := [name.replace("_", "-") for name, value in options.items() if value]:
        raise GaitfastError(f"The option {given[0]} doesn't apply to {source}. Leave it out.")
