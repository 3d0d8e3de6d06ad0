"""`prepare`: from a folder or an archive of walks to a store."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from gaitfast.data import limits
from gaitfast.data.align import Shot, align_walk
from gaitfast.data.build import Outcome, Progress, Summary, build_store
from gaitfast.data.images import decode_frame, decode_mask
from gaitfast.data.layouts import Labels, label_folders, natural_key, unknown_layout
from gaitfast.data.skips import Skip
from gaitfast.data.sources import Folder, Read, Source
from gaitfast.data.writer import staged
from gaitfast.errors import GaitfastError

MASK_FOLDERS = {"masks", "silhouettes"}
FRAME_FOLDERS = {"frames", "images"}

Walks = dict[Labels, Folder]

logger = logging.getLogger(__name__)


def prepare(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    masks: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Aligns every walk of a data set, and writes them and their GEIs as a store.

    Args:
        source: a folder, or a zip or tar archive, of silhouettes or of frames with masks.
        destination: the store's folder, which must be new or empty. It appears whole or not at all.
        masks: a folder or an archive with the masks of the frames in `source`, where they are kept apart.
        workers: processes that align; by default `torch.get_num_threads()`.
        progress: called with the images listed so far and None, then with the walks done and their total.
    """
    if workers is not None and workers < 1:
        raise GaitfastError(f"workers must be at least 1, not {workers}.")
    listed = count(1)

    def on_image() -> None:
        if (images := next(listed)) % 1000 == 0 and progress is not None:
            progress(images, None)

    with staged(Path(destination)) as folder:
        frame_walks, mask_walks, skips = _find_walks(Path(source), folder.with_name("source"), on_image)
        if masks is not None:
            unmarked, marked, more = _find_walks(Path(masks), folder.with_name("masks"), on_image)
            frame_walks, mask_walks, skips = frame_walks or mask_walks, marked or unmarked, skips + more
        elif not mask_walks:
            frame_walks, mask_walks = {}, frame_walks

        if len(subjects := {subject for subject, _, _ in mask_walks}) == 1:
            logger.warning(
                "Found a single subject, %s. If that folder only wraps the subjects, each walk's path lacks "
                "a level: it should be subject/condition/view.",
                *subjects,
            )
        jobs = []
        for labels in sorted(frame_walks | mask_walks, key=lambda names: [*map(natural_key, names), names]):
            if labels not in mask_walks:
                skips.append(Skip("walk", frame_walks[labels].path, "frames without masks"))
            elif frame_walks and labels not in frame_walks:
                skips.append(Skip("walk", mask_walks[labels].path, "masks without frames"))
            else:
                jobs.append(partial(_read_and_align, labels, mask_walks[labels], frame_walks.get(labels)))
        return build_store(folder, jobs, skips, workers, progress)


def _find_walks(path: Path, scratch: Path, on_image: Callable[[], None]) -> tuple[Walks, Walks, list[Skip]]:
    """The walks outside any folder of masks, those inside one, and what belongs to neither."""
    source = Source(path, scratch, on_image)
    frame_paths: dict[str, str] = {}
    mask_paths: dict[str, str] = {}
    for folder in source.folders:
        parts = folder.split("/")
        roles = [part for part in parts if part.lower() in MASK_FOLDERS | FRAME_FOLDERS]
        paths = mask_paths if roles and roles[-1].lower() in MASK_FOLDERS else frame_paths
        paths[folder] = "/".join(part for part in parts if part not in roles)
    (frames, stray_frames), (masks, stray_masks) = label_folders(frame_paths), label_folders(mask_paths)
    if not frames and not masks:
        raise unknown_layout(path, source.folders, source.skips)
    for folder in (*frames.values(), *masks.values()):
        if source.folders[folder].count > limits.MAX_WALK_FRAMES:
            raise GaitfastError(f"{folder} is past the limit of {limits.MAX_WALK_FRAMES:,} frames a walk.")
    return (
        {labels: source.folders[folder] for labels, folder in frames.items()},
        {labels: source.folders[folder] for labels, folder in masks.items()},
        stray_frames + stray_masks + source.skips,
    )


def _read_and_align(labels: Labels, masks: Folder, frames: Folder | None) -> Outcome:
    unpaired: list[Skip] = []
    with ExitStack() as stack:
        mask_files = stack.enter_context(masks.open())
        frame_files = {} if frames is None else stack.enter_context(frames.open())

        def shots() -> Iterator[Shot]:
            partners = {} if frames is None else _pair(list(mask_files), list(frame_files))
            for name in sorted(mask_files, key=lambda name: (natural_key(name), name)):
                mask = partial(_decoded, decode_mask, mask_files[name])
                if frames is None:
                    yield Shot(f"{masks.path}/{name}", mask, None)
                elif name in partners:
                    frame = partial(_decoded, decode_frame, frame_files.pop(partners[name]))
                    yield Shot(f"{masks.path}/{name} with {partners[name]}", mask, frame)
                else:
                    unpaired.append(Skip("frame", f"{masks.path}/{name}", "a mask without a frame"))

        aligned, skips = align_walk(labels, masks.path, shots())
    if frames is not None:
        unpaired += [Skip("frame", f"{frames.path}/{name}", "a frame without a mask") for name in frame_files]
    return aligned, unpaired + skips


def _decoded(decode: Callable[[bytes], np.ndarray], read: Read) -> np.ndarray:
    return decode(read())


def _pair(masks: list[str], frames: list[str]) -> dict[str, str]:
    """Each mask's frame: the one of the same number or, where numbers repeat, of the same name."""
    for key in (_last_number, _stem):
        keyed_masks, keyed_frames = ({key(name): name for name in sorted(names)} for names in (masks, frames))
        if len(keyed_masks) == len(masks) and len(keyed_frames) == len(frames):
            break
    return {mask: keyed_frames[shared] for shared, mask in keyed_masks.items() if shared in keyed_frames}


def _stem(name: str) -> str:
    return name.rpartition(".")[0].lower()


def _last_number(name: str) -> str:
    numbers = re.findall(r"\d+", name)
    return str(int(numbers[-1])) if numbers else _stem(name)
