"""Walks that a table lists by path, as a spreadsheet may have saved it. Their files may have any names."""

import csv
import io
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gaitfast.core.names import printable
from gaitfast.data import archives
from gaitfast.data.layouts import Labels
from gaitfast.data.readers.base import Plan, Reader, Request
from gaitfast.data.readers.single import PICTURE_READERS, NotOneWalk, find_single
from gaitfast.data.sources import TABLE_SUFFIXES, Entry, File, Folder, Scanner, Source
from gaitfast.data.store import CONTENTS
from gaitfast.errors import GaitfastError
from gaitfast.imaging import limits
from gaitfast.imaging.skips import Skip, UnusableFrame, summarise

COLUMNS = ("path", "subject", "condition", "view")
MASKS_COLUMN = "masks"

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20  # above the header
_WINDOWS_DRIVE = re.compile(r"[a-z]:/", re.IGNORECASE)


class NotAManifest(GaitfastError):
    """A table without a manifest's header."""


class Row(NamedTuple):
    """Paths are as written, but with forward slashes. `masks` may be empty."""

    line: int
    labels: Labels
    path: str
    masks: str


def parse_manifest(data: bytes, name: str) -> list[Row]:
    """Every cell stays text: 001 is not 1."""
    try:
        lines = io.StringIO(data.decode("utf-8-sig"), newline="").readlines()
    except UnicodeDecodeError as error:
        raise NotAManifest(f"{name} isn't UTF-8 text. Save it as 'CSV UTF-8'.") from error
    start, delimiter, header = _find_header(lines, name)
    for column in (*COLUMNS, MASKS_COLUMN):
        if header.count(column) > 1:
            raise GaitfastError(f"{name} has two columns named {column}.")
    rows: dict[Labels, Row] = {}
    for line, cells in _records(lines, start + 1, delimiter, name):
        if not any(cells) or [cell.lower() for cell in cells] == header:
            continue
        row = _row(line, header, cells, name)
        if (first := rows.setdefault(row.labels, row))[1:] != row[1:]:
            raise GaitfastError(
                f"{name}, lines {first.line} and {line}: both are the walk {'/'.join(row.labels)}. Give each "
                "walk one row, which names its folder or file, and a condition of its own."
            )
    if not rows:
        raise GaitfastError(f"{name} has no rows below its header.")
    return list(rows.values())


def _find_header(lines: list[str], name: str) -> tuple[int, str, list[str]]:
    """The index of its line, the delimiter, and the columns' names in lower case."""
    readings = [
        (index, delimiter, [cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)])
        for index, line in enumerate(islice(lines, _MAX_TITLE_LINES + 1))
        for delimiter in _DELIMITERS
    ]
    index, delimiter, header = max(readings, key=lambda r: len({*COLUMNS} & {*r[2]}), default=(0, ",", []))
    if missing := [column for column in COLUMNS if column not in header]:
        found = printable(", ".join(header)[:200]) or "nothing"
        raise NotAManifest(
            f"{name} has no column named {' or '.join(missing)}: its header has {found}. "
            f"A manifest needs {', '.join(COLUMNS)}."
        )
    _, cells = next(
        _records(lines[: index + 1], index, delimiter, name)
    )  # a quoted name may hold the delimiter
    header = [cell.lower() for cell in cells]
    if not {*COLUMNS} <= {*header}:
        raise GaitfastError(f"{name}, line {index + 1}: the header's quotes don't pair up.")
    return index, delimiter, header


def _records(lines: list[str], start: int, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    """Each record from `lines[start]` on, with the number of its first line."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise GaitfastError(f"{name}, line {line}: {printable(str(error))}. Check its quotes.") from error


def _row(line: int, header: list[str], cells: list[str], name: str) -> Row:
    if any(cells[len(header) :]):
        raise GaitfastError(
            f"{name}, line {line}: more cells than the header has. Put quotes around a cell that holds the "
            "delimiter."
        )
    named = dict(zip(header, cells, strict=False))
    if empty := [column for column in COLUMNS if not named.get(column)]:
        raise GaitfastError(f"{name}, line {line}: no {' or '.join(empty)}. Fill in the row, or remove it.")
    subject, condition, view = (printable(named[column]) for column in COLUMNS[1:])
    path, masks = (named.get(column, "").replace("\\", "/") for column in ("path", MASKS_COLUMN))
    return Row(line, (subject, condition, view), path, masks)


def find(source: Source) -> tuple[File, list[Row]] | None:
    """The source's manifest. A table is one if it is all there is, is named so, or has the header."""
    found = []
    for file in source.files:
        if file.has_suffix(TABLE_SUFFIXES):
            meant = file.name.lower().startswith("manifest.") or not (source.folders or source.files[1:])
            with suppress(*(() if meant else (NotAManifest,))):
                found.append((file, _rows(file)))
    if len(found) > 1:
        both = printable(f"{found[0][0].path} and {found[1][0].path}")
        raise GaitfastError(f"{both} are both manifests. Give one of them as the source.")
    return found[0] if found else None


def plan(file: File, rows: list[Row], source: Source, scanner: Scanner, request: Request) -> Plan:
    walks: dict[tuple[Reader, bool], dict[Labels, Entry]] = defaultdict(dict)
    masks: dict[Labels, Folder] = {}
    skips: list[Skip] = []
    for row in rows:
        where = f"{row.path} (line {row.line})"
        try:
            parts = [_locate(path, file, source, scanner) for path in (row.path, row.masks) if path]
            single = find_single(*parts)
        except NotOneWalk as cause:
            source.refuse_packed()  # the walk may be in there
            skips.append(Skip("row", where, str(cause)))
            continue
        reader = single.reader or PICTURE_READERS.get(request.content or "")
        if reader is None:
            raise GaitfastError(
                f"{printable(where)} is a single image. Say what such images are with `--content gei` or "
                "`--content image` (faces), or name each walk's folder."
            )
        walks[reader, single.masks is not None][row.labels] = single.entry
        if single.masks:
            masks[row.labels] = single.masks
        skips += [skip for part in parts for skip in part.skips]
    if not walks:
        hint = f"No row of {printable(file.path)} names a walk. Paths count from the manifest's own folder."
        raise GaitfastError("\n  ".join([hint, *summarise(skips)]))
    plans = [
        reader.plan(its, replace(request, masks={key: masks[key] for key in its if masked}))
        for (reader, masked), its in walks.items()
    ]
    return _merge(file, plans, skips)


def _rows(file: File) -> list[Row]:
    name = printable(file.path)
    try:
        return parse_manifest(file.read(limits.MAX_MANIFEST_BYTES), name)
    except UnusableFrame as cause:
        raise NotAManifest(f"Can't use {name}: {cause}.") from cause


def _locate(path: str, manifest: File, source: Source, scanner: Scanner) -> Source:
    """What a row names: on the disk, or in the archive that holds the manifest."""
    if manifest.offset is None:
        if on_disk := _in_any_spelling(Path(manifest.location).parent, path):
            return scanner.scan(on_disk, name=path.rstrip("/"))
    else:
        inner = posixpath.normpath(posixpath.join(posixpath.dirname(manifest.path), path))
        part = source.within("" if inner == "." else archives.SUFFIX.sub("", inner))
        if part.folders or part.files:
            return part
    if _WINDOWS_DRIVE.match(path):
        raise NotOneWalk("names a Windows drive (write paths from the manifest's folder)")
    raise NotOneWalk("names a path that doesn't exist")


def _in_any_spelling(folder: Path, path: str) -> Path | None:
    """macOS writes an accent as a character of its own, and other systems as part of its letter."""
    for name in Path(path).parts:
        spellings = (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD")))
        if not (found := next(filter(os.path.exists, (folder / each for each in spellings)), None)):
            return None
        folder = found
    return folder


def _merge(file: File, plans: list[Plan], skips: list[Skip]) -> Plan:
    first, *others = plans
    if any(other.content != first.content for other in others):
        kinds = " and ".join(sorted({CONTENTS[plan.content] for plan in plans}))
        raise GaitfastError(
            f"The manifest mixes {kinds}, but a store holds one kind. Split it, or choose a `--content`."
        )
    return Plan(
        first.content,
        {labels: job for plan in plans for labels, job in plan.jobs.items()},
        skips + [skip for plan in plans for skip in plan.skips],
        min((plan.workers for plan in plans if plan.workers), default=None),
        [printable(f"the rows of {file.path}"), *(line for plan in plans for line in plan.used)],
        any(plan.uses_gpu for plan in plans),
    )
