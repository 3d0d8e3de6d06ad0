"""Both methods from frames to results, on synthetic walkers."""

import tempfile
from pathlib import Path

import torch

from gaitfast.core.devices import Precision, choose_device
from gaitfast.core.progress import Progress, silent
from gaitfast.data import write_synthetic_store
from gaitfast.evaluation import Evaluation, evaluate
from gaitfast.training import train

PROTOCOL = "synthetic"
SUBJECTS = 50
VIEWS = ("054", "090", "126")
FRAMES = 20
SETTINGS: dict[str, dict[str, object]] = {
    "mvgsr": {"steps": 120, "latent_size": 32, "virtual_subjects": 256},
    "gaitnet": {"steps": 200, "width": 8, "clip_frames": 6, "virtual_subjects": 64},
}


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
            train(method, data, run, protocol=PROTOCOL, settings=settings, device=device, progress=progress)
            evaluations.append(evaluate(run, data, protocol=PROTOCOL, device=device, precision=precision))
    return evaluations
