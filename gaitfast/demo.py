"""On synthetic walkers: both methods from frames to results, and the bundled model from a video to a name."""

import tempfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch

from gaitfast.core.devices import Precision, choose_device
from gaitfast.core.progress import Progress, silent
from gaitfast.data import write_synthetic_store
from gaitfast.evaluation import Evaluation, evaluate
from gaitfast.gallery import Answer, Identifier, enroll
from gaitfast.runs.bundled import PRETRAINED
from gaitfast.synthetic.drawing import render_walk
from gaitfast.synthetic.people import Outfit, Walker
from gaitfast.synthetic.scenes import backdrop
from gaitfast.training import train
from gaitfast.video import VideoOptions
from gaitfast.video.annotate import encode

PROTOCOL = "synthetic"
SUBJECTS = 50
VIEWS = ("054", "090", "126")
FRAMES = 20
SETTINGS: dict[str, dict[str, object]] = {
    "mvgsr": {"steps": 120, "latent_size": 32, "virtual_subjects": 256},
    "gaitnet": {"steps": 200, "width": 8, "clip_frames": 6, "virtual_subjects": 64},
}
CAST = {"walker 1": True, "walker 2": True, "a stranger": False}  # and whether each is enrolled


def run_demo(
    *,
    seed: int = 0,
    device: str | torch.device = "auto",
    precision: Precision = "float32",
    progress: Progress = silent,
) -> list[Evaluation]:
    """Renders walkers into a temporary store, trains each method on some, and evaluates it on the others."""
    device = choose_device(device)
    evaluations = []
    with tempfile.TemporaryDirectory(prefix="gaitfast-demo-") as folder:
        data = Path(folder, "data")
        write_synthetic_store(
            data, subjects=SUBJECTS, views=VIEWS, frames=FRAMES, seed=seed, progress=progress
        )
        for method, own in SETTINGS.items():
            run, settings = Path(folder, method), {**own, "seed": seed, "precision": precision}
            train(
                method,
                data,
                run,
                protocol=PROTOCOL,
                settings=settings,
                validate_every=0,
                device=device,
                progress=progress,
            )
            evaluations.append(evaluate(run, data, protocol=PROTOCOL, device=device, precision=precision))
    return evaluations


def run_video_demo(*, seed: int = 0, device: str = "auto") -> dict[str, list[Answer]]:
    """Enrolls walkers from rendered videos, and returns the answers for a new video of each person."""
    rng, options = np.random.default_rng(seed), VideoOptions(device=device)
    people = {name: (Walker.random(rng), Outfit.random(rng)) for name in CAST}
    with tempfile.TemporaryDirectory(prefix="gaitfast-demo-") as folder:
        gallery, video = Path(folder, "people.db"), Path(folder, "walk.mp4")
        for name in filter(CAST.get, CAST):
            enroll(PRETRAINED, gallery, name, _film(video, rng, *people[name]), options=options)
        identifier = Identifier(PRETRAINED, gallery, device=device)
        return {name: identifier.identify(_film(video, rng, *people[name]), options) for name in CAST}


def _film(path: Path, rng: np.random.Generator, walker: Walker, outfit: Outfit) -> Path:
    """A walk across a new scene."""
    times = np.arange(40) / 25
    shots = render_walk(
        walker.on_another_walk(rng),
        outfit,
        view=90,
        times=times,
        background=backdrop(rng, (180, 240)) // 5,  # darker than any clothes
        feet=np.linspace((190, 160), (50, 160), len(times)),
        height=120,
    )
    encode(path, zip(times.tolist(), (frame for frame, _ in shots), strict=True), Fraction(25))
    return path
