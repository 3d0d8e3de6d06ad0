"""Makes a pretrained run a bundled one: `python -m tests.runs.bundle RUN pretrained-N`."""

import shutil
import sys

from gaitfast.runs import Run
from gaitfast.runs.bundled import FOLDER
from gaitfast.runs.run import RECORD_FILE
from gaitfast.runs.tensors import load_tensors, save_tensors


def bundle(run, folder):
    folder.mkdir(parents=True)  # fails if it exists: a released model is never written again
    shutil.copy(run.path / RECORD_FILE, folder)
    # Vectors stay float32: they are small, and batch norm's variances are too fine for float16.
    weights = {name: x.half() if x.dim() > 1 else x for name, x in load_tensors(run.model_file).items()}
    save_tensors(folder / run.model_file.name, weights)


if __name__ == "__main__":
    bundle(Run(sys.argv[1]), FOLDER / sys.argv[2])
