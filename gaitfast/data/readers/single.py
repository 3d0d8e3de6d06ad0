"""Finds the walk in a source that holds only one, whatever its folders are named, and `read_walk`."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from gaitfast.core.files import PathLike
from gaitfast.core.names import printable
from gaitfast.data.layouts import holds_masks
from gaitfast.data.readers import images, opengait, videos
from gaitfast.data.readers.base import Reader, Request
from gaitfast.data.sources import Entry, Folder, Scanner, Source
from gaitfast.data.store import CONTENTS
from gaitfast.errors import GaitfastError
from gaitfast.imaging.kinds import Kind
from gaitfast.imaging.skips import summarise
from gaitfast.imaging.walks import AlignedWalk

PICTURE_READERS = {"gei": images.GEIS, "image": images.FACES}
_WALK_READERS = (videos.READER, opengait.READER, images.FOLDERS)
_LABELS = ("", "", "")


class NotOneWalk(Exception):
    """The message is the cause, worded alike for all such sources."""


class Single(NamedTuple):
    """`reader` is None for a lone image, which may be a GEI or a face."""

    reader: Reader | None
    entry: Entry
    masks: Folder | None


def find_single(source: Source, masks: Source | None = None) -> Single:
    marked = [*filter(holds_masks, source.folders.values())]
    given = None if masks is None else _only(mask_folders(masks), "masks")
    found = [(reader, entry) for reader in _WALK_READERS for entry in reader.entries(source)]
    if not found and marked:
        return Single(images.FOLDERS, _only(marked, "silhouettes"), given)
    if not found and source.files and source.files[0].has_suffix(images.FOLDERS.suffixes):
        return Single(None, source.files[0], None)
    if not found:
        source.refuse_packed()
        raise NotOneWalk("holds no images, video or pickle")
    reader = max(found, key=lambda pair: pair[1].count)[0]  # a video outweighs its thumbnail
    entry, *others = (entry for other, entry in found if other is reader)
    if others:
        raise NotOneWalk("holds more than one walk")
    return Single(reader, entry, given or (_only(marked, "masks") if marked else None))


def mask_folders(source: Source) -> list[Folder]:
    """Of a source that is given as masks."""
    return [*filter(holds_masks, source.folders.values())] or [*source.folders.values()]


def _only(folders: list[Folder], what: str) -> Folder:
    if len(folders) != 1:
        raise NotOneWalk(f"has {'more than one folder of' if folders else 'no'} {what}")
    return folders[0]


class NeedsMasks(GaitfastError):
    """A video, or photographs without masks: `gaitfast.video` reads those."""


def read_walk(source: PathLike, *, masks: PathLike | None = None, colour: bool | None = None) -> AlignedWalk:
    """Reads and aligns one walk. Its labels are empty.

    Args:
        source: a folder or an archive of silhouettes, or of frames with a `masks` folder; or a pickle.
        masks: a folder or an archive of masks that are kept apart from the frames.
        colour: True for masked colour, False for silhouettes, None for all that the source has.

    Raises:
        NeedsMasks: for a video, or photographs without masks.
    """
    name = printable(os.fspath(source))
    content = None if colour is None else "masked-rgb" if colour else "silhouette"
    if Path(source).is_file() and name.lower().endswith(videos.SUFFIXES):  # whatever its masks are
        raise NeedsMasks(f"{name} is a video.")
    with TemporaryDirectory() as scratch:
        scanner = Scanner(Path(scratch), (*videos.SUFFIXES, *opengait.SUFFIXES))
        try:
            single = find_single(*(scanner.scan(Path(path)) for path in (source, masks) if path is not None))
        except NotOneWalk as cause:
            raise GaitfastError(f"{name} {cause}. Name one walk's folder or file.") from cause
        if single.reader is None:
            raise GaitfastError(f"{name} is a single image. Name the folder that holds the whole walk.")
        if single.reader is videos.READER:
            raise NeedsMasks(f"{name} holds a video.")
        unmasked = [single.entry] if isinstance(single.entry, Folder) and not single.masks else []
        if unmasked and images.usual_kind(unmasked) is Kind.PHOTOGRAPH:
            raise NeedsMasks(f"{name} holds photographs without masks.")
        request = Request(content, {_LABELS: single.masks} if single.masks else {})
        plan = single.reader.plan({_LABELS: single.entry}, request)
        if content not in (None, plan.content):
            raise GaitfastError(f"{name} holds {CONTENTS[plan.content]}, not {CONTENTS[content or '']}.")
        aligned, skips = plan.jobs[_LABELS]()
    if aligned is None:
        raise GaitfastError("\n  ".join([f"{name} isn't a usable walk. Skipped:", *summarise(skips)]))
    return aligned
