"""Aligns walks on every core, and streams them into a store."""

import multiprocessing
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO

import torch
from torch.utils.data import DataLoader, Dataset

from gaitfast.data.align import preprocessing
from gaitfast.data.layouts import printable
from gaitfast.data.skips import Skip
from gaitfast.data.store import SKIPPED_FILE, Walk
from gaitfast.data.writer import AlignedWalk, write_store
from gaitfast.errors import GaitfastError

Progress = Callable[[int, int | None], None]
Outcome = tuple[AlignedWalk | None, list[Skip]]
Job = Callable[[], Outcome]


@dataclass(frozen=True)
class Summary:
    """What went into a store, and what didn't."""

    walks: list[Walk]
    skipped: list[str]  # a line for each cause, with a count and an example; skipped.txt lists every case


class _SkipLog:
    """Writes each skip to a file, and remembers only a count and an example of each cause."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._counts: Counter[tuple[str, str]] = Counter()
        self._examples: dict[tuple[str, str], str] = {}

    def add(self, skips: Iterable[Skip]) -> None:
        for skip in skips:
            where = printable(skip.where)
            self._file.write(f"{skip.kind}\t{where}\t{skip.cause}\n")
            self._counts[skip.kind, skip.cause] += 1
            self._examples.setdefault((skip.kind, skip.cause), where)

    def lines(self) -> list[str]:
        return [
            f"{count:,} {kind}s: {cause}, such as {self._examples[kind, cause]}"
            if count > 1
            else f"1 {kind}: {cause}: {self._examples[kind, cause]}"
            for (kind, cause), count in self._counts.items()
        ]


class _Outcomes(Dataset[Outcome]):
    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs

    def __len__(self) -> int:
        return len(self._jobs)

    def __getitem__(self, index: int) -> Outcome:
        return self._jobs[index]()


def _unchanged(outcome: object) -> object:
    return outcome


def _end_with_parent(_worker: int) -> None:
    """A worker whose parent was killed would wait for ever to hand over its last walk."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def build_store(
    folder: Path, jobs: Sequence[Job], skips: Iterable[Skip], workers: int | None, progress: Progress | None
) -> Summary:
    """Runs one job a walk, and writes the results into `folder` in the jobs' order."""
    workers = min(torch.get_num_threads() if workers is None else workers, len(jobs))
    # A loader keeps the order and bounds the walks in flight.
    outcomes = DataLoader(
        _Outcomes(jobs),
        batch_size=None,
        collate_fn=_unchanged,
        num_workers=workers if workers > 1 else 0,
        prefetch_factor=4 if workers > 1 else None,
        worker_init_fn=_end_with_parent,
        generator=torch.Generator(),  # leaves the caller's random state alone
    )
    with (folder / SKIPPED_FILE).open("w", encoding="utf-8") as file:
        log = _SkipLog(file)
        log.add(skips)

        def usable() -> Iterator[AlignedWalk]:
            for done, (aligned, left_out) in enumerate(outcomes, 1):
                log.add(left_out)
                if aligned is not None:
                    yield aligned
                if progress is not None:
                    progress(done, len(jobs))

        walks = usable()
        first = next(walks, None)
        if first is None:
            raise GaitfastError("\n  ".join(["No walk is usable. Skipped:", *log.lines()]))
        written = write_store(folder, chain([first], walks), preprocessing(first.masks is not None))
    return Summary(written, log.lines())
