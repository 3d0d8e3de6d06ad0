"""Completion: the visible pixels give a latent, and the generator draws the hidden ones."""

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
from gaitfast.core.schema import validate
from gaitfast.data import Store, Walk
from gaitfast.errors import GaitfastError
from gaitfast.generation.album import mark_hidden, new_album, to_bytes, walk_name
from gaitfast.generation.inputs import (
    choose_view,
    load_generators,
    read_picture,
    read_visible,
    refuse_options,
    split_store,
)
from gaitfast.generation.rotation import Errors
from gaitfast.models.views import (
    IMAGES_AT_ONCE,
    MISSING,
    ImageSettings,
    ViewGenerator,
    draw_visible,
    group_views,
    observe,
    read_examples,
    read_images,
)
from gaitfast.protocols.protocol import Protocol
from gaitfast.runs import Run
from gaitfast.runs.leaks import refuse_seen
from gaitfast.runs.record import subject_digests

COMPLETION_HEADINGS = ("as seen", "completed", "true")


class Completed(NamedTuple):
    """B images of one view."""

    indices: list[int]  # in the store, if they are from one
    view: int
    originals: Tensor  # [B, C, 64, 64]
    visible: Tensor  # bool [B, 1, 64, 64]
    filled: Tensor  # the originals where they are visible

    def columns(self, settings: ImageSettings) -> list[Tensor]:
        """Pictures of the images as seen, as completed and as they are."""
        originals = to_bytes(self.originals, settings)
        return [mark_hidden(originals, self.visible), to_bytes(self.filled, settings), originals]


def choose_occlusion(settings: ImageSettings, pattern: str | None) -> str:
    """The pattern asked for, or else the one that the model trained with."""
    pattern = settings.occlusion if pattern is None else pattern
    validate(ImageSettings, {"occlusion": pattern}, "That is not a pattern")
    if pattern == "none":
        raise GaitfastError(
            "Nothing is hidden. Give an occlusion such as R0.5, R0.9 or B20 or, for an image file, a mask."
        )
    return pattern


def _fill(model: ViewGenerator, z: Tensor, view: int, originals: Tensor, visible: Tensor) -> Tensor:
    return torch.where(visible, originals, model.generate(z, view))


@torch.no_grad()
def complete_images(model: ViewGenerator, images: Tensor, visible: Tensor, view: int) -> Tensor:
    """Fills in images [B, C, 64, 64] of one view, each from its own visible pixels, bool [B, 1, 64, 64]."""
    z = model.infer(observe(images[None], visible[None], model.settings), [view])
    return _fill(model, z, view, images, visible)


@torch.no_grad()
def complete_walks(
    model: ViewGenerator, store: Store, indices: Sequence[int], pattern: str, together: bool
) -> Iterator[Completed]:
    """With `together`, a subject's views in one condition share their latent, as they do in training."""
    settings = model.settings
    present = sorted({store.walks[index].view for index in indices})
    for names in [present] if together else [[name] for name in present]:
        numbers = model.view_numbers(names)
        examples = group_views(store, (index for index in indices if store.walks[index].view in names), names)
        for start in range(0, len(examples), IMAGES_AT_ONCE):
            rows = examples[start : start + IMAGES_AT_ONCE]
            z = model.infer(read_examples(store, rows, settings, pattern), numbers)
            for view, column in zip(numbers, rows.T, strict=True):
                if (found := np.flatnonzero(column != MISSING)).size:
                    walks = column[found].tolist()
                    originals = read_images(store, walks, settings)
                    visible = draw_visible(pattern, settings.seed, [store.walks[index] for index in walks])
                    filled = _fill(model, z[found.tolist()], view, originals, visible)
                    yield Completed(walks, view, originals, visible, filled)


class CompletionTally:
    """Mean absolute differences from the true hidden pixels, of generated ones and of the mean image's."""

    def __init__(self, model: ViewGenerator) -> None:
        self.means = model.mean_images.cpu()
        self.error = self.baseline = 0.0
        self.pixels = self.images = 0

    def add(self, completed: Completed) -> None:
        truth, hidden = completed.originals, ~completed.visible.expand_as(completed.originals)
        self.error += (completed.filled - truth)[hidden].abs().sum().item()
        self.baseline += (self.means[completed.view] - truth)[hidden].abs().sum().item()
        self.pixels += int(hidden.sum())
        self.images += len(truth)

    def errors(self) -> Errors:
        return {
            "error": self.error / self.pixels,
            "mean_fill_error": self.baseline / self.pixels,
            "images": self.images,
        }


def completion_errors(
    run: PathLike,
    store: PathLike,
    indices: Sequence[int],
    *,
    occlusion: str | None = None,
    together: bool = True,
    device: str | torch.device = "auto",
) -> Errors:
    """Hides part of each image, by default as training did, and fills it in.

    Args:
        together: whether the views of one subject and condition share a latent, as in training and in the
            paper's figure. Otherwise each image is completed from its own pixels alone.

    Returns:
        The number of `images`; the mean absolute `error` of a hidden pixel; and `mean_fill_error`, the same
        when the hole is filled from the mean of that view's visible training pixels.
    """
    run, store = Run(run), Store(store)
    run.check_store(store)
    model = load_generators(run, device)
    pattern, tally = choose_occlusion(model.settings, occlusion), CompletionTally(model)
    if not indices:
        raise GaitfastError(f"There are no images to complete in {store.path}.")
    for completed in complete_walks(model, store, indices, pattern, together):
        tally.add(completed)
    return tally.errors()


@dataclass(frozen=True)
class Completion:
    folder: str
    images: int
    occlusion: str | None  # None for a mask of the user's, under which the truth isn't known
    error: float | None = None  # as `completion_errors` gives them
    mean_fill_error: float | None = None


def complete(
    run: PathLike,
    source: PathLike,
    out: PathLike,
    *,
    mask: PathLike | None = None,
    occlusion: str | None = None,
    view: str | None = None,
    held_out: bool = False,
    protocol: PathLike | Protocol | None = None,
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
    model = load_generators(trained, device)
    if not Path(source).is_dir():
        refuse_options("an image file", protocol=protocol, held_out=held_out)
        return _complete_file(model, Path(source), Path(out), mask, occlusion, view)

    refuse_options("a store", mask=mask, view=view)
    pattern, tally = choose_occlusion(model.settings, occlusion), CompletionTally(model)
    store, chosen, training, test = split_store(trained, source, protocol)
    indices = test if held_out else _own_training_images(trained, store, training)
    if held_out:
        refuse_seen(trained, store, chosen, test)
    if not indices:
        raise chosen.misfit(store.walks, "no test images")
    model.view_numbers(sorted({store.walks[index].view for index in indices}))
    with new_album(Path(out), len(indices), COMPLETION_HEADINGS) as album:
        for completed in complete_walks(model, store, indices, pattern, together=not held_out):
            tally.add(completed)
            album.show(columns := completed.columns(model.settings))
            for index, picture in zip(completed.indices, columns[1], strict=True):
                album.save(walk_name(index, store.walks[index]), picture)
            progress("Completing", tally.images, len(indices))
    return _completion(out, pattern, tally)


def _complete_file(
    model: ViewGenerator,
    file: Path,
    out: Path,
    mask: PathLike | None,
    occlusion: str | None,
    view: str | None,
) -> Completion:
    original, pattern = read_picture(file, model, mask), None
    if mask is None:
        pattern = choose_occlusion(model.settings, occlusion)
        visible = draw_visible(pattern, model.settings.seed, [Walk("", "", "", 1)])
    else:
        refuse_options("an image with a mask", occlusion=occlusion)
        visible = read_visible(Path(mask), file, model)
    number = choose_view(model, view, original, visible)
    completed = Completed([], number, original, visible, complete_images(model, original, visible, number))
    columns = completed.columns(model.settings)[: 3 if pattern else 2]  # under a mask the truth isn't known
    with new_album(out, 1, COMPLETION_HEADINGS[: len(columns)]) as album:
        album.show(columns)
        album.save("completed", columns[1][0])
    if pattern is None:
        return Completion(os.fspath(out), 1, None)
    tally = CompletionTally(model)
    tally.add(completed)
    return _completion(out, pattern, tally)


def _completion(out: PathLike, pattern: str, tally: CompletionTally) -> Completion:
    errors = tally.errors()
    return Completion(os.fspath(out), tally.images, pattern, errors["error"], errors["mean_fill_error"])


def _own_training_images(run: Run, store: Store, training: Sequence[int]) -> list[int]:
    indices = [index for index in training if store.walks[index].subject not in run.record.validation]
    if subject_digests(store, indices) != run.record.subjects:
        raise GaitfastError(
            f"{run.path} wasn't trained on these images of {store.path}. Give the store and the protocol "
            "that trained it, or complete held-out images."
        )
    return indices
