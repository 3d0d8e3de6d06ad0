"""Walks that a table lists by path, so that their files may be named in any way."""

import os
import posixpath
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gaitfast.core.names import printable
from gaitfast.data import archives
from gaitfast.data.entries import Entry, File, Folder
from gaitfast.data.layouts import Labels
from gaitfast.data.readers.base import Plan, Reader, Request
from gaitfast.data.readers.single import PICTURE_READERS, NotOneWalk, find_single
from gaitfast.data.sources import Scanner, Source
from gaitfast.data.store import CONTENTS
from gaitfast.data.tables import NotAManifest, Row, parse_manifest
from gaitfast.errors import GaitfastError
from gaitfast.imaging import limits
from gaitfast.imaging.skips import Skip, UnusableFrame, summarise

SUFFIXES = (".csv", ".tsv")

_WINDOWS_DRIVE = re.compile(r"[a-z]:/", re.IGNORECASE)


def find(source: Source) -> tuple[File, list[Row]] | None:
    """The source's manifest. A table is one if it is all there is, is named so, or has the header."""
    found = []
    for file in source.files:
        if file.has_suffix(SUFFIXES):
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
    return _merge(plans, skips)


def _rows(file: File) -> list[Row]:
    name = printable(file.path)
    try:
        return parse_manifest(file.read(limits.MAX_MANIFEST_BYTES), name)
    except UnusableFrame as cause:
        raise NotAManifest(f"Can't use {name}: {cause}.") from cause


def _locate(path: str, manifest: File, source: Source, scanner: Scanner) -> Source:
    """What a row names: on the disk, or in the archive that holds the manifest."""
    if manifest.offset is None:
        if os.path.exists(on_disk := Path(manifest.location).parent / path):  # noqa: PTH110 - never raises
            return scanner.scan(on_disk, name=path.rstrip("/"))
    else:
        inner = posixpath.normpath(posixpath.join(posixpath.dirname(manifest.path), path))
        part = source.within("" if inner == "." else archives.SUFFIX.sub("", inner))
        if part.folders or part.files:
            return part
    if _WINDOWS_DRIVE.match(path):
        raise NotOneWalk("names a Windows drive (write paths from the manifest's folder)")
    raise NotOneWalk("names a path that doesn't exist")


def _merge(plans: list[Plan], skips: list[Skip]) -> Plan:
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
    )
