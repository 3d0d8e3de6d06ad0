"""Writes the fixtures of the current version of the run format: `python -m tests.runs.release`."""

import json
import shutil
import tempfile
from pathlib import Path

import torch

from gaitfast.evaluation import load_recogniser
from gaitfast.runs.run import LOCK_FILE, VERSION
from tests.toy import METHODS, toy_run, toy_store

FIXTURES = Path(__file__).with_name("fixtures")


def outputs(run, store):
    """The features and scores that a run must give in every later release."""
    recogniser = load_recogniser(run, "cpu")
    features = recogniser.features(store, range(28, 34))
    with torch.no_grad():
        return {"features": features, **recogniser.scores(features[:2], features[2:], [4])}


def release_run(method, store, path, **options):
    """A finished run, with a checkpoint from shortly before its end for later releases to resume."""
    checkpoint, earlier = path / "checkpoint.safetensors", path / "earlier"

    def keep_checkpoint(stage, done, total):
        if done == total - 2:
            shutil.copy(checkpoint, earlier)

    run = toy_run(method, store, path, {"steps": 60}, checkpoint_every=2, progress=keep_checkpoint, **options)
    earlier.replace(checkpoint)
    (path / LOCK_FILE).unlink(missing_ok=True)
    return run


def release(folder):
    folder.mkdir()  # fails if it exists: released fixtures are never written again
    with tempfile.TemporaryDirectory() as scratch:
        store = toy_store(Path(scratch, "data"))
        found = {method: outputs(release_run(method, store, folder / method), store) for method in METHODS}
        started = release_run("gaitnet", store, folder / "started", init=folder / "gaitnet")
        found["started"] = outputs(started, store)
    (folder / "expected.json").write_text(json.dumps(found, default=torch.Tensor.tolist) + "\n")


if __name__ == "__main__":
    release(FIXTURES / f"version-{VERSION}")
