"""Runs a job for each walk on every core, and streams the outcomes into a store."""

import logging
import multiprocessing
import os
import threading
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from gaitfast.core.progress import Progress
from gaitfast.data.parts import Part
from gaitfast.data.store import MASKS_FILE, SKIPPED_FILE, Store
from gaitfast.data.writer import write_index
from gaitfast.errors import GaitfastError
from gaitfast.imaging.align import preprocessing
from gaitfast.imaging.skips import Skip, summarise, write_skips
from gaitfast.imaging.walks import AlignedWalk, Outcome, Walk

Job = partial[Outcome]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    """What went into a store, and what didn't."""

    walks: list[Walk]
    skipped: list[str]  # a line for each cause, with a count and an example; skipped.txt lists every case
    content: str  # as in `Store.preprocessing`


def stamp(job: Job) -> int:
    """A number that changes with anything that would change the job's outcome."""
    return zlib.crc32(ascii((job.func.__name__, job.args, job.keywords, preprocessing(True))).encode())


def build_store(
    folder: Path, jobs: Sequence[Job], skips: Sequence[Skip], workers: int | None, progress: Progress
) -> Summary:
    """Aligns walks into a staged folder, in the jobs' order and from where an earlier attempt stopped."""
    part = Part(folder)
    run_jobs(part, jobs, resume(part, jobs), workers, progress)
    return finish(part, skips, "masked-rgb" if (folder / MASKS_FILE).exists() else "silhouette")


def resume(part: Part, jobs: Sequence[Job]) -> int:
    """How many of the jobs the part holds already."""
    begun = part.journal.exists()
    done = part.resume(map(stamp, jobs))
    if done:
        logger.info("Resuming after %s of %s walks.", f"{done:,}", f"{len(jobs):,}")
    elif begun:
        logger.info("Starting again: the source or the options have changed since the last attempt.")
    return done


def run_jobs(part: Part, jobs: Sequence[Job], done: int, workers: int | None, progress: Progress) -> None:
    """Adds the outcomes of `jobs[done:]` to the part."""
    with part:
        for index, outcome in enumerate(_outcomes(jobs[done:], workers), done):
            part.add(stamp(jobs[index]), outcome)
            progress("Preparing", index + 1, len(jobs))


def merge(part: Part, other: Part, jobs: Sequence[Job], done: int) -> None:
    """Moves the outcomes of `jobs[done:]` into `part` from `other`, which holds those of all the jobs."""
    with part:
        for outcome in islice(other.outcomes(map(stamp, jobs)), done, None):
            part.add(stamp(jobs[done]), outcome)
            done += 1
    if done != len(jobs):
        raise GaitfastError(
            f"{other.folder} lacks walks that were written to it. Run the same command again."
        )
    other.discard()


def finish(part: Part, skips: Sequence[Skip], content: str) -> Summary:
    """Makes a store of a part that holds the outcome of every job."""
    write_skips(part.folder / SKIPPED_FILE, chain(skips, part.skips()))
    skipped = summarise(chain(skips, part.skips()))
    if not any("walk" in line for line in part.lines()):
        part.discard()
        raise GaitfastError("\n  ".join(["No walk is usable. Skipped:", *skipped]))
    return Summary(write_index(part, _preprocessing(content)), skipped, content)


def compare(
    store: Store, jobs: Sequence[Job], skips: Sequence[Skip], content: str, workers: int | None
) -> Summary | None:
    """What `finish` would return, if the jobs give exactly this store. Stops at the first difference."""
    if store.preprocessing != _preprocessing(content):
        return None
    left_out, index = list(skips), 0
    for aligned, more in _outcomes(jobs, workers):
        left_out += more
        if aligned is not None:
            if not _holds(store, index, aligned):
                return None
            index += 1
    return Summary(store.walks, summarise(left_out), content) if index == len(store.walks) else None


def _holds(store: Store, index: int, aligned: AlignedWalk) -> bool:
    return (
        store.walks[index : index + 1] == [aligned.walk]
        and np.array_equal(store.frames(index), aligned.frames)
        and np.array_equal(store.geis[index], aligned.gei)
        and (aligned.masks is None or np.array_equal(store.masks(index), aligned.masks))
    )


def _preprocessing(content: str) -> dict[str, Any]:
    return preprocessing(colour=False) | {"content": content}


class _Outcomes(Dataset[Outcome | Exception]):
    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs

    def __len__(self) -> int:
        return len(self._jobs)

    def __getitem__(self, index: int) -> Outcome | Exception:
        try:
            return self._jobs[index]()
        except (GaitfastError, OSError) as error:  # a loader would bury the message under a traceback
            return error


def _outcomes(jobs: Sequence[Job], workers: int | None) -> Iterator[Outcome]:
    workers = min(torch.get_num_threads() if workers is None else workers, len(jobs))
    # A loader keeps the order and bounds the walks in flight.
    for outcome in DataLoader(
        _Outcomes(jobs),
        batch_size=None,
        collate_fn=_unchanged,
        num_workers=workers if workers > 1 else 0,
        prefetch_factor=4 if workers > 1 else None,
        worker_init_fn=_end_with_parent,
        generator=torch.Generator(),  # leaves the caller's random state alone
    ):
        if isinstance(outcome, Exception):
            raise outcome
        yield outcome


def _unchanged(outcome: object) -> object:
    return outcome


def _end_with_parent(_worker: int) -> None:
    """A worker whose parent was killed would wait for ever to hand over its last walk."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
