"""`read_walk`: one walk, aligned as `prepare` would, without a store."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from gaitfast.core.names import printable
from gaitfast.data.entries import Folder
from gaitfast.data.readers import SUFFIXES, frames, videos
from gaitfast.data.readers.base import Request
from gaitfast.data.readers.single import NotOneWalk, Single, find_single
from gaitfast.data.sources import Scanner
from gaitfast.data.store import CONTENTS
from gaitfast.errors import GaitfastError
from gaitfast.imaging.kinds import Kind
from gaitfast.imaging.skips import summarise
from gaitfast.imaging.walks import AlignedWalk

_LABELS = ("", "", "")


class NeedsMasks(GaitfastError):
    """A video, or photographs without masks: `gaitfast.video` reads those."""


def read_walk(
    source: str | os.PathLike[str], *, masks: str | os.PathLike[str] | None = None, colour: bool | None = None
) -> AlignedWalk:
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
    if Path(source).is_file() and name.lower().endswith(videos.SUFFIXES):
        raise NeedsMasks(f"{name} is a video.")
    with TemporaryDirectory() as scratch:
        scanner = Scanner(Path(scratch), SUFFIXES)
        try:
            single = find_single(*(scanner.scan(Path(path)) for path in (source, masks) if path is not None))
        except NotOneWalk as cause:
            raise GaitfastError(f"{name} {cause}. Name one walk's folder or file.") from cause
        if single.reader is None:
            raise GaitfastError(f"{name} is a single image. Name the folder that holds the whole walk.")
        if _needs_masks(single):
            raise NeedsMasks(f"{name} holds a video, or photographs without masks.")
        request = Request(content, {_LABELS: single.masks} if single.masks else {})
        plan = single.reader.plan({_LABELS: single.entry}, request)
        if content not in (None, plan.content):
            raise GaitfastError(f"{name} holds {CONTENTS[plan.content]}, not {CONTENTS[content or '']}.")
        aligned, skips = plan.jobs[_LABELS]()
    if aligned is None:
        raise GaitfastError("\n  ".join([f"{name} isn't a usable walk. Skipped:", *summarise(skips)]))
    return aligned


def _needs_masks(single: Single) -> bool:
    if single.reader is frames.READER:
        return not single.masks and frames.usual_kind([cast(Folder, single.entry)]) is Kind.PHOTOGRAPH
    return single.reader is videos.READER
