"""The formats that `prepare` reads, and the choice of the one that explains a source best."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from gaitfast.core.names import printable
from gaitfast.data import benchmarks
from gaitfast.data.layouts import Labelled, Labels, holds_masks, walk_order
from gaitfast.data.readers import images, manifest, opengait, single, videos
from gaitfast.data.readers.base import Plan, Reader, Request
from gaitfast.data.sources import TABLE_SUFFIXES, Entry, Folder, Scanner, Source
from gaitfast.errors import GaitfastError
from gaitfast.imaging.images import IMAGE_SUFFIXES
from gaitfast.imaging.skips import Skip

READERS = (images.FOLDERS, images.GEIS, images.FACES, opengait.READER, videos.READER)
SUFFIXES = (
    *(suffix for reader in READERS for suffix in reader.suffixes if suffix not in IMAGE_SUFFIXES),
    *TABLE_SUFFIXES,
)


def plan_source(path: Path, masks: Path | None, scanner: Scanner, request: Request) -> Plan:
    """A job for each walk at `path`. `masks` is where their masks are, if they are kept apart."""
    source = scanner.scan(path)
    if table := manifest.find(source):
        if masks is not None:
            raise GaitfastError("A manifest names its masks itself, in a column named masks.")
        if request.levels is not None:
            raise GaitfastError("A manifest names its walks itself, so it takes no --levels.")
        return manifest.plan(*table, source, scanner, request)

    source.refuse_packed()
    reader, found, marked = _recognise(source, request.levels)
    if found.layout is None:
        raise _unknown_layout(path, source, READERS, request)
    if (masks or request.video) and not reader.takes_masks:
        raise GaitfastError(
            f"{printable(str(path))} holds {reader.name}, which take no masks or video options."
        )
    if request.levels is not None and not found.layout.stated:
        raise GaitfastError(f"{printable(str(path))} holds {reader.name}, whose file names take no --levels.")
    walks = found.walks(reader.unit)
    skips = _out_of_place([*found.strays, *_of_other_kinds(source, reader)], found, reader) + source.skips
    if masks is not None:
        marked, more = _masks_apart(masks, replace(scanner, include=()), found, request.levels)
        skips += more
    mask_folders = replace(marked, doubt="").walks()  # they are used only where their labels are the walks'
    plan = reader.plan(walks, replace(request, masks=cast(dict[Labels, Folder], mask_folders)))
    labels = min(plan.jobs.keys() & walks.keys(), key=walk_order, default=next(iter(walks)))
    used = [f"{reader.name}, such as {walks[labels].path} for the {reader.unit} {'/'.join(labels)}"]
    used += [f"masks, such as {mask_folders[labels].path}"] if labels in mask_folders else []
    skips += _out_of_place(marked.strays, found, reader) + plan.skips
    beside = (folder / found.layout.split for folder in (path, path.absolute().parent) if found.layout.split)
    if split := next(filter(Path.is_file, beside), None):
        used.append(f"the split {split}")
        skips = [skip for skip in skips if skip.where != split.name]
    return replace(plan, skips=skips, used=[*map(printable, used + plan.used)], split=split)


def _recognise(source: Source, levels: str | None) -> tuple[Reader, Labelled, Labelled]:
    """The reader, its walks, and their masks."""
    found, reader = max(
        ((reader.label(reader.entries(source), levels), reader) for reader in READERS),
        key=lambda pair: pair[0].score,
    )
    named_masks: list[Entry] = [*filter(holds_masks, source.folders.values())]
    marked = images.FOLDERS.label(named_masks, levels)
    if reader.takes_masks and found.copies.keys() & marked.copies.keys():
        return reader, found, marked
    if marked.score > found.score:  # silhouettes, in a folder of that name
        strays = [*marked.strays, *images.walk_folders(source)]
        return images.FOLDERS, replace(marked, strays=strays), Labelled()
    return reader, found, Labelled(strays=named_masks if reader is images.FOLDERS else [])


def _masks_apart(
    path: Path, scanner: Scanner, found: Labelled, levels: str | None
) -> tuple[Labelled, list[Skip]]:
    source = scanner.scan(path)
    source.refuse_packed()
    marked = images.FOLDERS.label(single.mask_folders(source), levels)
    if len(found.copies) == len(source.folders) == 1:  # one walk and one folder of masks, whatever its name
        marked = Labelled(copies={labels: [*source.folders.values()] for labels in found.copies})
    if not marked.copies:
        raise _unknown_layout(path, source, [images.FOLDERS], Request(levels=levels))
    return marked, source.skips


def _of_other_kinds(source: Source, reader: Reader) -> Iterator[Entry]:
    yield from (file for file in source.files if not file.has_suffix(reader.suffixes))
    if reader.suffixes != IMAGE_SUFFIXES:
        folders = source.folders.values()
        yield from (folder for folder in folders if not (reader.takes_masks and holds_masks(folder)))


def _out_of_place(entries: Iterable[Entry], found: Labelled, reader: Reader) -> list[Skip]:
    cause = f"out of place among {reader.unit}s like {next(iter(found.copies.values()))[0].path}"
    return [Skip(entry.kind, entry.path or ".", cause) for entry in entries]


def _examples(reader: Reader) -> str:
    return ", ".join(layout.example for layout in reader.layouts if layout not in benchmarks.LAYOUTS)


def _unknown_layout(path: Path, source: Source, readers: Iterable[Reader], request: Request) -> GaitfastError:
    found = []
    if source.folders:
        first = source.folders[min(source.folders)]
        example = f"{first.path}/{first.examples[0]}".lstrip("/")
        found.append(f"images in {len(source.folders):,} folder(s), such as '{example}'")
    if source.files:
        found.append(f"{len(source.files):,} file(s) such as '{source.files[0].path}'")
    if not found:
        found.append("no images" + "".join(f" ({skip.where}: {skip.cause})" for skip in source.skips[:1]))
    start = f"Found no walks in {path}{' that match --include' if request.include else ''}"
    start = printable(f"{start}: it has {' and '.join(found)}.")
    if request.levels is not None:
        return GaitfastError(f"{start} Expected paths that end in {request.levels}.")
    lines = [
        f"{start} Expected one of:",
        *(f"{reader.name}: {_examples(reader)}" for reader in readers),
        f"either images or pickles: {', '.join(layout.example for layout in benchmarks.LAYOUTS)}",
        "any other tree, with an option such as --levels subject/condition",
        "a CSV manifest of path, subject, condition, view, for any names",
    ]
    return GaitfastError("\n  ".join(lines))
