"""A run's losses and validation in TensorBoard's format."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from gaitfast.core.files import writing
from gaitfast.runs import Run
from gaitfast.runs.checkpoint import History


class EventLog:
    """Starts as a copy of the checkpoint's history, so steps that a crash undid never appear twice."""

    def __init__(self, run: Run) -> None:
        self.run, checkpoint = run, run.load_checkpoint()
        self.history = checkpoint.history if checkpoint else History()
        losses = (
            {name: values.tolist() for name, values in checkpoint.loss_table().items()} if checkpoint else {}
        )
        steps = losses.pop("step", [])
        if steps or not run.model_file.exists():  # a finished run may have been parted from its checkpoint
            with writing(run.events_file):
                run.events_file.write_bytes(b"")  # in place: a running TensorBoard keeps the file open
        if steps:
            self.append(
                (step, {name: losses[name][row] for name in losses}) for row, step in enumerate(steps)
            )
            self.append_validation(self.history.validation)

    def append(self, steps: Iterable[tuple[int, Mapping[str, float]]]) -> None:
        latest = self.run.record.settings
        lengths = [*self.history.earlier_lengths.values(), latest.steps]
        plans = {length: replace(latest, steps=length) for length in lengths}

        def rate(step: int) -> float:
            return plans[self.history.length_at(step - 1, latest.steps)].rate_at(step - 1)

        self._write(
            (f"train/{name}", value, step)
            for step, losses in steps
            for name, value in {**losses, "learning_rate": rate(step)}.items()
        )

    def append_validation(self, rank1: Mapping[int, float]) -> None:
        if rank1:
            self._write(("validation/rank-1", value, step) for step, value in rank1.items())

    def _write(self, scalars: Iterable[tuple[str, float, int]]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # The writer names its files after the host and the time. A run has one, whose name is fixed.
        with writing(self.run.events_file), tempfile.TemporaryDirectory() as folder:
            with SummaryWriter(folder, max_queue=1000) as writer:
                for scalar in scalars:
                    writer.add_scalar(*scalar)
            with self.run.events_file.open("ab") as file:
                file.writelines(written.read_bytes() for written in Path(folder).iterdir())
