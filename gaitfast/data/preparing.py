"""`prepare`: runs a job for each walk, on every core and rank, and streams the outcomes into a store."""

import logging
import multiprocessing
import os
import shutil
import sys
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from gaitfast.core import distributed
from gaitfast.core.devices import choose_device
from gaitfast.core.files import PathLike, refuse_existing, writing
from gaitfast.core.progress import Progress, silent
from gaitfast.data.layouts import walk_order
from gaitfast.data.readers import SUFFIXES, plan_source
from gaitfast.data.readers.base import Job, Plan, Request
from gaitfast.data.sources import Scanner
from gaitfast.data.store import CONTENTS, INDEX_FILE, SKIPPED_FILE, Store, unit_of
from gaitfast.data.writer import SCRATCH, Part, staged, workspace, write_index
from gaitfast.errors import GaitfastError
from gaitfast.imaging.align import preprocessing
from gaitfast.imaging.skips import summarise, write_skips
from gaitfast.imaging.walks import AlignedWalk, Outcome, Walk
from gaitfast.video.options import NETWORKS, VideoOptions

Planner = Callable[[Path], Plan]  # takes a scratch folder

_STAGE = "Preparing"
# Any other way would import torch again in each worker, and run the caller's script there too.
_START_METHOD = "fork" if sys.platform == "linux" else None
_PATIENCE = timedelta(days=7)  # one rank's share of a set of videos may take far longer than another's

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    """What went into a store, and what didn't.

    Attributes:
        walks: the store's walks.
        skipped: a line for each cause, with a count and an example. `skipped.txt` lists every case.
        content: what the store holds, such as "silhouette".
        used: which of the source's files were read, by example.
    """

    walks: list[Walk]
    skipped: list[str]
    content: str
    used: list[str]


@dataclass(frozen=True)
class _Work:
    """What rank 0 tells the others."""

    folder: Path
    plan: Plan
    jobs: list[Job]
    done: int  # of the jobs, in `folder`


def prepare(
    source: PathLike,
    destination: PathLike,
    *,
    content: str | None = None,
    levels: str | None = None,
    include: str | Sequence[str] = (),
    masks: PathLike | None = None,
    video: VideoOptions | None = None,
    workers: int | None = None,
    progress: Progress = silent,
) -> Summary:
    """Aligns every walk of a data set, and writes them and their GEIs as a store.

    The same call resumes after an interruption. Under `torchrun` every rank must make it.

    Args:
        source: a folder, a zip or tar archive, a video or a CSV manifest.
        destination: the store's folder, which must be new or empty. It appears whole or not at all.
        content: "silhouette", "masked-rgb", "rgb", "gei" or "image"; by default, all that the source has.
        levels: what the last levels of each walk's path are, such as "skip/subject/condition". By default
            the layout is recognised.
        include: patterns such as "train" or "*-sils.pkl". Only files that match one, or that lie in a folder
            that does, are read.
        masks: a folder or an archive with the masks of the frames in `source`, where they are kept apart.
        video: how to find people in videos, and in photographs without masks.
        workers: processes that align, on each rank; by default `torch.get_num_threads()`.
        progress: called with a stage's name, the walks done and their total (or the files listed, and None).
            Only rank 0 calls it, and counts its own share.

    Raises:
        GaitfastError: if the source has no usable walk, or can be read in several ways. The message gives
            the `levels` or `include` for each of them.
    """
    if workers is not None and workers < 1:
        raise GaitfastError(f"workers must be at least 1, not {workers}.")
    if content is not None and content not in CONTENTS:
        raise GaitfastError(f"content must be one of {', '.join(CONTENTS)}, not {content!r}.")
    patterns = (include,) if isinstance(include, str) else tuple(include)
    request = Request(content, video=video, levels=levels, include=patterns)
    target, apart = Path(destination), None if masks is None else Path(masks)
    planner = partial(_plan, Path(source), apart, request, workers, progress)
    device = choose_device(video.device if video and video.masks in NETWORKS else "cpu")
    with distributed.joined(device, _PATIENCE), ExitStack() as held:
        if summary := distributed.on_first(partial(_finished_before, target, planner)):
            return summary
        work = distributed.on_first(partial(_begin, held, target, planner))
        with distributed.together(), writing(target):
            _run_share(work, progress)
        shares = distributed.gather(distributed.share(len(work.jobs)))
        return distributed.on_first(partial(_join_shares, held, target, work, shares))


def write_plan(plan: Plan, destination: Path, progress: Progress) -> Summary:
    """Writes a store on this rank alone."""
    with staged(destination) as folder:
        part, jobs = Part(folder), _ordered_jobs(plan)
        _run_jobs(part, jobs, _resume(part, jobs), plan.workers, progress)
        return _finish(part, plan)


def _plan(
    source: Path, masks: Path | None, request: Request, workers: int | None, progress: Progress, scratch: Path
) -> Plan:
    listed = count(1)

    def on_file() -> None:
        if (files := next(listed)) % 1000 == 0:
            progress(_STAGE, files, None)

    plan = plan_source(source, masks, Scanner(scratch, SUFFIXES, on_file, request.include), request)
    if request.content not in (None, plan.content):
        raise GaitfastError(
            f"{source} gives a store of {CONTENTS[plan.content]}, not of {CONTENTS[request.content or '']}."
        )
    if plan.uses_gpu and workers not in (None, 1):
        logger.info("The masks are found in one process, since forked workers can't use the GPU.")
    return replace(plan, workers=1 if plan.uses_gpu else workers or plan.workers)


def _finished_before(destination: Path, planner: Planner) -> Summary | None:
    """A script that is run again, or that was killed as it ended, finds its store and goes on."""
    if not (destination / INDEX_FILE).is_file():
        return None
    store = Store(destination)
    with workspace(destination) as work:
        plan = planner(work / SCRATCH)
        logger.info("%s exists. Comparing it with the source.", destination)
        summary = _compare(store, plan)
    if summary is None:
        refuse_existing(destination, folder=True)
    logger.info("They agree, so the store stays as it is.")
    return summary


def _compare(store: Store, plan: Plan) -> Summary | None:
    """The summary, if the plan gives exactly this store. Stops at the first difference."""
    if store.preprocessing != _preprocessing(plan):
        return None
    skips, index = list(plan.skips), 0
    for aligned, more in _outcomes(_ordered_jobs(plan), plan.workers):
        skips += more
        if aligned is not None:
            if not _holds(store, index, aligned):
                return None
            index += 1
    return (
        Summary(store.walks, summarise(skips), plan.content, plan.used) if index == len(store.walks) else None
    )


def _holds(store: Store, index: int, aligned: AlignedWalk) -> bool:
    return (
        store.walks[index : index + 1] == [aligned.walk]
        and np.array_equal(store.frames(index), aligned.frames)
        and np.array_equal(store.geis[index], aligned.gei)
        and (aligned.masks is None or np.array_equal(store.masks(index), aligned.masks))
    )


def _begin(held: ExitStack, destination: Path, planner: Planner) -> _Work:
    folder = held.enter_context(staged(destination))
    with writing(destination):
        plan = planner(folder.with_name(SCRATCH))
        jobs = _ordered_jobs(plan)
        return _Work(folder, plan, jobs, _resume(Part(folder), jobs))


def _resume(part: Part, jobs: Sequence[Job]) -> int:
    """How many of the jobs the part holds already."""
    begun = part.journal.exists()
    done = part.resume(map(_stamp, jobs))
    if done:
        logger.info("Resuming after %s of %s walks.", f"{done:,}", f"{len(jobs):,}")
    elif begun:
        logger.info("Starting again: the source or the options have changed since the last attempt.")
    return done


def _run_share(work: _Work, progress: Progress) -> None:
    """Rank 0 writes the store's first walks, and each other rank a part beside it."""
    share = distributed.share(len(work.jobs))
    jobs = work.jobs[share]
    if not work.folder.is_dir():
        raise GaitfastError(
            f"This machine can't see {work.folder}, where rank 0 writes. Put the source and the store on "
            "storage that all machines share, or prepare on each machine without torchrun."
        )
    if distributed.rank() == 0:
        _run_jobs(Part(work.folder), jobs, work.done, work.plan.workers, progress)
    elif jobs and share.stop > work.done:
        part = _part_of(work, share)
        _run_jobs(part, jobs, _resume(part, jobs), work.plan.workers, silent)


def _run_jobs(part: Part, jobs: Sequence[Job], done: int, workers: int | None, progress: Progress) -> None:
    """Adds the outcomes of `jobs[done:]` to the part."""
    with part:
        for index, outcome in enumerate(_outcomes(jobs[done:], workers), done):
            part.add(_stamp(jobs[index]), outcome)
            progress(_STAGE, index + 1, len(jobs))


def _join_shares(held: ExitStack, destination: Path, work: _Work, shares: list[slice]) -> Summary:
    part = Part(work.folder)
    with writing(destination):
        for share in shares[1:]:
            if share.stop > max(share.start, work.done):
                _merge(part, _part_of(work, share), work.jobs[share], max(work.done - share.start, 0))
        summary = _finish(part, work.plan)
    held.close()
    return summary


def _merge(part: Part, other: Part, jobs: Sequence[Job], done: int) -> None:
    """Moves the outcomes of `jobs[done:]` into `part` from `other`, which holds those of all the jobs."""
    with part:
        for outcome in islice(other.outcomes(map(_stamp, jobs)), done, None):
            part.add(_stamp(jobs[done]), outcome)
            done += 1
    if done != len(jobs):
        raise GaitfastError(
            f"{other.folder} lacks walks that were written to it. Run the same command again."
        )
    other.discard()


def _finish(part: Part, plan: Plan) -> Summary:
    """Makes a store of a part that holds the outcome of every job."""
    write_skips(part.folder / SKIPPED_FILE, chain(plan.skips, part.skips()))
    skipped = summarise(chain(plan.skips, part.skips()))
    if not any("walk" in line for line in part.lines()):
        part.discard()
        raise GaitfastError("\n  ".join([f"No {unit_of(plan.content)} is usable. Skipped:", *skipped]))
    if plan.split:
        shutil.copyfile(plan.split, part.folder / plan.split.name)
    return Summary(write_index(part, _preprocessing(plan)), skipped, plan.content, plan.used)


def _part_of(work: _Work, share: slice) -> Part:
    return Part(work.folder.with_name(f"from-{share.start}"))


def _ordered_jobs(plan: Plan) -> list[Job]:
    return [plan.jobs[labels] for labels in sorted(plan.jobs, key=walk_order)]


def _stamp(job: Job) -> int:
    """A number that changes with anything that would change the job's outcome."""
    return zlib.crc32(ascii((job.func.__name__, job.args, job.keywords, preprocessing(True))).encode())


def _preprocessing(plan: Plan) -> dict[str, Any]:
    return preprocessing(colour=False) | {"content": plan.content}


def _outcomes(jobs: Sequence[Job], workers: int | None) -> Iterator[Outcome]:
    workers = min(torch.get_num_threads() if workers is None else workers, len(jobs))
    # A loader keeps the order and bounds the walks in flight.
    for outcome in DataLoader(
        cast(Dataset[Job], jobs),
        batch_size=None,
        collate_fn=_run,  # a worker calls it
        num_workers=workers if workers > 1 else 0,
        prefetch_factor=4 if workers > 1 else None,
        multiprocessing_context=_START_METHOD if workers > 1 else None,
        worker_init_fn=_end_with_parent,
        generator=torch.Generator(),  # leaves the caller's random state alone
    ):
        if isinstance(outcome, Exception):
            raise outcome
        yield outcome


def _run(job: Any) -> Outcome | Exception:
    try:
        return job()
    except (GaitfastError, OSError) as error:  # a loader would bury the message under a traceback
        return error


def _end_with_parent(_worker: int) -> None:
    """A worker whose parent was killed would wait for ever to hand over its last walk."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
