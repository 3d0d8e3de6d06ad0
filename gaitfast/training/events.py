"""A run's losses in TensorBoard's format."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from gaitfast.core.files import writing
from gaitfast.runs import Run


class EventLog:
    """Starts as a copy of the checkpoint's history, so steps that a crash undid never appear twice."""

    def __init__(self, run: Run) -> None:
        self.run = run
        losses = {name: values.tolist() for name, values in run.history().items()}
        steps = losses.pop("step", [])
        if steps or not run.model_file.exists():  # a finished run may have been parted from its checkpoint
            with writing(run.events_file):
                run.events_file.write_bytes(b"")  # in place: a running TensorBoard keeps the file open
        if steps:
            self.append(
                (step, {name: losses[name][row] for name in losses}) for row, step in enumerate(steps)
            )

    def append(self, steps: Iterable[tuple[int, Mapping[str, float]]]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # The writer names its files after the host and the time. A run has one, whose name is fixed.
        with writing(self.run.events_file), tempfile.TemporaryDirectory() as folder:
            with SummaryWriter(folder, max_queue=1000) as writer:
                for step, losses in steps:
                    rate = self.run.record.settings.rate_at(step - 1)
                    for name, value in {**losses, "learning_rate": rate}.items():
                        writer.add_scalar(f"train/{name}", value, step)
            with self.run.events_file.open("ab") as file:
                file.writelines(written.read_bytes() for written in Path(folder).iterdir())
