"""`prepare`: from a data set to a store, in one process or under `torchrun`."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from gaitfast.core import distributed
from gaitfast.core.devices import choose_device
from gaitfast.core.progress import Progress, silent
from gaitfast.data import build
from gaitfast.data.build import Job, Summary
from gaitfast.data.layouts import walk_order
from gaitfast.data.parts import Part
from gaitfast.data.readers import SUFFIXES, plan_source
from gaitfast.data.readers.base import Plan, Request
from gaitfast.data.sources import Scanner
from gaitfast.data.store import CONTENTS, INDEX_FILE, Store
from gaitfast.data.writer import SCRATCH, already_exists, staged, workspace, writing
from gaitfast.errors import GaitfastError

if TYPE_CHECKING:
    from gaitfast.video.options import VideoOptions

PathLike = str | os.PathLike[str]
Planner = Callable[[Path], Plan]  # takes a scratch folder

_PATIENCE = timedelta(days=7)  # one rank's share of a set of videos may take far longer than another's

logger = logging.getLogger(__name__)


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
    masks: PathLike | None = None,
    video: "VideoOptions | None" = None,
    workers: int | None = None,
    progress: Progress = silent,
) -> Summary:
    """Aligns every walk of a data set, and writes them and their GEIs as a store.

    The same call resumes after an interruption. Under `torchrun` every rank must make it.

    Args:
        source: a folder, a zip or tar archive, a video or a CSV manifest. docs/data.md lists the layouts.
        destination: the store's folder, which must be new or empty. It appears whole or not at all.
        content: "silhouette", "masked-rgb", "rgb", "gei" or "image"; by default, all that the source has.
        masks: a folder or an archive with the masks of the frames in `source`, where they are kept apart.
        video: how to find people in videos, and in photographs without masks.
        workers: processes that align, on each rank; by default `torch.get_num_threads()`.
        progress: called with a stage's name, the walks done and their total (or the files listed, and None).
            Only rank 0 calls it, and counts its own share.
    """
    if workers is not None and workers < 1:
        raise GaitfastError(f"workers must be at least 1, not {workers}.")
    if content is not None and content not in CONTENTS:
        raise GaitfastError(f"content must be one of {', '.join(CONTENTS)}, not {content!r}.")
    target, apart = Path(destination), None if masks is None else Path(masks)
    planner = partial(_plan, Path(source), apart, Request(content, video=video), progress)
    with distributed.joined(_device(video), _PATIENCE), ExitStack() as held:
        if summary := distributed.on_first(partial(_finished_before, target, planner, workers)):
            return summary
        work = distributed.on_first(partial(_begin, held, target, planner))
        with distributed.together(), writing(target):
            _run_share(work, workers or work.plan.workers, progress if distributed.rank() == 0 else silent)
        shares = distributed.gather(distributed.share(len(work.jobs)))
        return distributed.on_first(partial(_finish, held, target, work, shares))


def _device(video: "VideoOptions | None") -> torch.device:
    """Only the networks that find masks use a GPU, and under `torchrun` each rank takes its own."""
    if video is None:
        return torch.device("cpu")
    from gaitfast.video.options import NETWORKS

    return choose_device(video.device if video.masks in NETWORKS else "cpu")


def _plan(source: Path, masks: Path | None, request: Request, progress: Progress, scratch: Path) -> Plan:
    listed = count(1)

    def on_file() -> None:
        if (files := next(listed)) % 1000 == 0:
            progress("Preparing", files, None)

    plan = plan_source(source, masks, Scanner(scratch, SUFFIXES, on_file), request)
    if request.content not in (None, plan.content):
        raise GaitfastError(
            f"{source} gives a store of {CONTENTS[plan.content]}, not of {CONTENTS[request.content or '']}."
        )
    return plan


def _finished_before(destination: Path, planner: Planner, workers: int | None) -> Summary | None:
    """A script that is run again, or that was killed as it ended, finds its store and goes on."""
    if not (destination / INDEX_FILE).is_file():
        return None
    store = Store(destination)
    with workspace(destination) as work:
        plan = planner(work / SCRATCH)
        logger.info("%s exists. Comparing it with the source.", destination)
        summary = build.compare(store, _ordered_jobs(plan), plan.skips, plan.content, workers or plan.workers)
    if summary is None:
        raise already_exists(destination)
    logger.info("They agree, so the store stays as it is.")
    return summary


def _begin(held: ExitStack, destination: Path, planner: Planner) -> _Work:
    folder = held.enter_context(staged(destination))
    with writing(destination):
        plan = planner(folder.with_name(SCRATCH))
        jobs = _ordered_jobs(plan)
        return _Work(folder, plan, jobs, build.resume(Part(folder), jobs))


def _run_share(work: _Work, workers: int | None, progress: Progress) -> None:
    """Rank 0 writes the store's first walks, and each other rank a part beside it."""
    share = distributed.share(len(work.jobs))
    jobs = work.jobs[share]
    if not work.folder.is_dir():
        raise GaitfastError(
            f"This machine can't see {work.folder}, where rank 0 writes. Put the source and the store on "
            "storage that all machines share, or prepare on each machine without torchrun."
        )
    if distributed.rank() == 0:
        build.run_jobs(Part(work.folder), jobs, work.done, workers, progress)
    elif jobs and share.stop > work.done:
        part = _part_of(work, share)
        build.run_jobs(part, jobs, build.resume(part, jobs), workers, progress)


def _finish(held: ExitStack, destination: Path, work: _Work, shares: list[slice]) -> Summary:
    part = Part(work.folder)
    with writing(destination):
        for share in shares[1:]:
            if share.stop > max(share.start, work.done):
                build.merge(part, _part_of(work, share), work.jobs[share], max(work.done - share.start, 0))
        summary = build.finish(part, work.plan.skips, work.plan.content)
    held.close()
    return summary


def _part_of(work: _Work, share: slice) -> Part:
    return Part(work.folder.with_name(f"from-{share.start}"))


def _ordered_jobs(plan: Plan) -> list[Job]:
    return [plan.jobs[labels] for labels in sorted(plan.jobs, key=walk_order)]
