"""A run's losses in TensorBoard's format."""

import io
import time
from collections.abc import Iterable, Mapping

from gaitfast.core.files import writing
from gaitfast.runs import Run
from gaitfast.training.schedule import learning_rate


class EventLog:
    """Starts as a copy of the checkpoint's history, so steps that a crash undid never appear twice."""

    def __init__(self, run: Run) -> None:
        self.run = run
        losses = {name: values.tolist() for name, values in run.history().items()}
        steps = losses.pop("step", [])
        if steps or not run.model_file.exists():  # a finished run may have been parted from its checkpoint
            with writing(run.events_file):
                run.events_file.write_bytes(b"")  # in place: a running TensorBoard keeps the file open
        self.append((step, {name: losses[name][row] for name in losses}) for row, step in enumerate(steps))

    def append(self, steps: Iterable[tuple[int, Mapping[str, float]]]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        records = io.BytesIO()
        writer = RecordWriter(records)
        for step, losses in steps:
            event = Event(wall_time=time.time(), step=step)
            scalars = {**losses, "learning_rate": learning_rate(self.run.record.settings, step - 1)}
            for name, value in scalars.items():
                event.summary.value.add(tag=f"train/{name}", simple_value=value)
            writer.write(event.SerializeToString())
        with writing(self.run.events_file), self.run.events_file.open("ab") as file:
            file.write(records.getbuffer())
