"""Stores of synthetic walkers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress, silent
from gaitfast.data.preparing import Summary, write_plan
from gaitfast.data.readers.base import Plan
from gaitfast.errors import GaitfastError
from gaitfast.imaging.align import MIN_FRAMES, Shot, align_walk
from gaitfast.imaging.walks import Outcome
from gaitfast.synthetic.drawing import render_walk
from gaitfast.synthetic.people import Outfit, Walker, random_colours

VIEWS = tuple(f"{degrees:03d}" for degrees in range(0, 181, 18))
FRAME_RATE = 20
VARIETY = 1.8  # people who differ more than real ones, so that a small model learns them in seconds
_SCENE = (128, 112, 3)


def write_synthetic_store(
    destination: PathLike,
    *,
    subjects: int,
    views: Sequence[str] = VIEWS,
    conditions: Sequence[str] = ("nm-01", "nm-02", "bg-01", "cl-01"),
    frames: int,
    seed: int,
    keep_clothes: bool = False,
    progress: Progress = silent,
) -> Summary:
    """Renders RGB walks with soft masks, and aligns and stores them as `prepare` does.

    Args:
        destination: the store's folder, which must be new or empty.
        subjects: how many; they are named "001" and up.
        views: degrees, such as "090".
        conditions: one walk each, seen from all views at once, in colours of its own. "nm-01" and so on
            are normal walks, "bg-01" carries a bag and "cl-01" wears a coat.
        frames: of each walk. A gait cycle takes about 20.
        seed: with the subject's number it fixes the identity, whatever else is asked for.
        keep_clothes: whether each subject has one outfit and one coat for all walks, as in CASIA-B.
        progress: called with a stage's name, the walks done and their total.
    """
    if subjects < 1 or frames < MIN_FRAMES or seed < 0:
        raise GaitfastError(f"subjects must be at least 1, frames at least {MIN_FRAMES} and seed at least 0.")
    if not views or not all(re.fullmatch(r"\d{3}", view) for view in views):
        raise GaitfastError(f"views must be degrees such as '090', not {views!r}.")
    if not conditions or not all(re.fullmatch(r"(nm|bg|cl)-\d\d", condition) for condition in conditions):
        raise GaitfastError(f"conditions must be such as 'nm-01', 'bg-01' or 'cl-01', not {conditions!r}.")
    walks = product(range(1, subjects + 1), sorted(set(conditions)), sorted(set(views)))
    jobs = {
        (f"{subject:03d}", condition, view): partial(
            _render_and_align, subject, condition, view, frames, seed, keep_clothes
        )
        for subject, condition, view in walks
    }
    return write_plan(Plan("masked-rgb", jobs), Path(destination), progress)


def _render_and_align(
    subject: int, condition: str, view: str, frames: int, seed: int, keep_clothes: bool
) -> Outcome:
    own = np.random.default_rng([seed, subject])
    walker, outfit = Walker.random(own, VARIETY), Outfit.random(own, bag=condition.startswith("bg"))
    rng = np.random.default_rng([seed, subject, *condition.encode()])
    outfit = outfit if keep_clothes else replace(outfit, colours=random_colours(rng))
    if condition.startswith("cl"):
        outfit = outfit.with_coat(own if keep_clothes else rng)
    pictures = render_walk(
        walker.on_another_walk(rng),
        outfit,
        view=int(view),
        times=rng.uniform(0, 10) + np.arange(frames) / FRAME_RATE,
        background=np.full(_SCENE, rng.integers(60, 160), np.uint8),
        feet=(_SCENE[1] / 2 + rng.uniform(-1, 1), _SCENE[0] - rng.uniform(10, 12)),
        height=rng.uniform(85, 100),
    )
    labels = (f"{subject:03d}", condition, view)
    where = "/".join(labels)
    shots = (Shot(f"{where}/{index}", mask.view, frame.view) for index, (frame, mask) in enumerate(pictures))
    return align_walk(labels, where, shots)
