"""The formats that `prepare` reads, and the choice of the one that explains a source best."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from gaitfast.core.names import printable
from gaitfast.data.entries import Entry, Folder
from gaitfast.data.layouts import Labelled, Labels, holds_masks, label
from gaitfast.data.readers import frames, manifest, opengait, stills, videos
from gaitfast.data.readers.base import Plan, Reader, Request
from gaitfast.data.readers.single import mask_folders
from gaitfast.data.sources import Scanner, Source
from gaitfast.errors import GaitfastError
from gaitfast.imaging.images import IMAGE_SUFFIXES
from gaitfast.imaging.skips import Skip

READERS = (frames.READER, stills.GEIS, stills.FACES, opengait.READER, videos.READER)
SUFFIXES = (
    *(suffix for reader in READERS for suffix in reader.suffixes if suffix not in IMAGE_SUFFIXES),
    *manifest.SUFFIXES,
)

logger = logging.getLogger(__name__)


def plan_source(path: Path, masks: Path | None, scanner: Scanner, request: Request) -> Plan:
    """A job for each walk at `path`. `masks` is where their masks are, if they are kept apart."""
    source = scanner.scan(path)
    if table := manifest.find(source):
        if masks is not None:
            raise GaitfastError("A manifest names its masks itself, in a column named masks.")
        return manifest.plan(*table, source, scanner, request)

    reader, found, marked = _recognise(source)
    if not found.copies:
        raise _unknown_layout(path, source)
    if (masks or request.video) and not reader.takes_masks:
        raise GaitfastError(
            f"{printable(str(path))} holds {reader.name}, which take no masks or video options."
        )
    walks = found.walks()
    skips = _out_of_place([*found.strays, *_of_other_kinds(source, reader)], found) + source.skips
    if masks is not None:
        marked, more = _masks_apart(masks, scanner, found)
        skips += more
    _point_out_a_lone_subject(found)
    plan = reader.plan(walks, replace(request, masks=cast(dict[Labels, Folder], marked.walks())))
    return replace(plan, skips=skips + _out_of_place(marked.strays, found) + plan.skips)


def _recognise(source: Source) -> tuple[Reader, Labelled, Labelled]:
    """The reader, its walks, and their masks."""
    found, reader = max(
        ((label(reader.entries(source), reader.layouts), reader) for reader in READERS),
        key=lambda pair: pair[0].score,
    )
    marked = label(filter(holds_masks, source.folders.values()), frames.LAYOUTS)
    if reader.takes_masks and found.copies.keys() & marked.copies.keys():
        return reader, found, marked
    if marked.score > found.score:  # silhouettes, in a folder of that name
        return frames.READER, replace(marked, strays=[*marked.strays, *frames.entries(source)]), Labelled()
    unused = [*filter(holds_masks, source.folders.values())] if reader is frames.READER else []
    return reader, found, Labelled(strays=list(unused))


def _masks_apart(path: Path, scanner: Scanner, found: Labelled) -> tuple[Labelled, list[Skip]]:
    source = scanner.scan(path)
    marked = label(mask_folders(source), frames.LAYOUTS)
    if len(found.copies) == len(source.folders) == 1:  # one walk and one folder of masks, whatever its name
        marked = Labelled(copies={labels: [*source.folders.values()] for labels in found.copies})
    if not marked.copies:
        raise _unknown_layout(path, source, [frames.READER])
    return marked, source.skips


def _of_other_kinds(source: Source, reader: Reader) -> Iterator[Entry]:
    yield from (file for file in source.files if not file.has_suffix(reader.suffixes))
    if reader.suffixes != IMAGE_SUFFIXES:
        folders = source.folders.values()
        yield from (folder for folder in folders if not (reader.takes_masks and holds_masks(folder)))


def _out_of_place(entries: Iterable[Entry], found: Labelled) -> list[Skip]:
    cause = f"out of place among walks like {next(iter(found.copies.values()))[0].path}"
    return [Skip(entry.kind, entry.path or ".", cause) for entry in entries]


def _point_out_a_lone_subject(found: Labelled) -> None:
    subjects = {subject for subject, _, _ in found.copies}
    if len(subjects) == 1 and found.layout and found.layout.generic and found.layout.has_folders:
        logger.warning(
            "Found a single subject, %s. If that folder only wraps the subjects, each walk's path lacks "
            "a level: it should be %s.",
            *subjects,
            found.layout.example,
        )


def _unknown_layout(path: Path, source: Source, readers: Iterable[Reader] = READERS) -> GaitfastError:
    found = []
    if source.folders:
        first = source.folders[min(source.folders)]
        example = f"{first.path}/{first.examples[0]}".lstrip("/")
        found.append(f"images in {len(source.folders):,} folder(s), such as '{example}'")
    if source.files:
        found.append(f"{len(source.files):,} file(s) such as '{source.files[0].path}'")
    if not found:
        found.append("no images" + "".join(f" ({skip.where}: {skip.cause})" for skip in source.skips[:1]))
    lines = [printable(f"Found no walks in {path}: it has {' and '.join(found)}. Expected one of:")]
    lines += [
        f"{reader.name}: {', '.join(layout.example for layout in reader.layouts)}" for reader in readers
    ]
    return GaitfastError(
        "\n  ".join([*lines, "a CSV manifest of path, subject, condition, view, for any names"])
    )
