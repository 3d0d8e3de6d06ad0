"""The training loop of every method, with its health checks, checkpoints and handling of signals."""

import logging
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from types import FrameType

import numpy as np
import torch
from torch import Tensor

from gaitfast.core import distributed
from gaitfast.core.progress import Progress, silent
from gaitfast.errors import GaitfastError
from gaitfast.models.trainer import Trainer
from gaitfast.runs import Run
from gaitfast.runs.checkpoint import Checkpoint, History
from gaitfast.runs.tensors import save_tensors
from gaitfast.training.events import EventLog
from gaitfast.training.loader import prefetch
from gaitfast.training.validation import Validation

logger = logging.getLogger(__name__)

CHECK_EVERY = 20  # reading the losses waits for a GPU, so they are read in bunches


class Loop:
    """Every rank runs one, and they decide alike. Only rank 0 touches the run's folder."""

    def __init__(
        self,
        trainer: Trainer,
        run: Run,
        checkpoint_every: int,
        events: EventLog | None,
        validation: Validation | None,
    ) -> None:
        self.trainer, self.run, self.checkpoint_every, self.events = trainer, run, checkpoint_every, events
        self.validation, self.settings = validation, run.record.settings
        self.done = self.saved = 0  # counts of steps
        self.history = History()
        self.unread: dict[int, dict[str, Tensor]] = {}

    def train(self, device: torch.device, progress: Progress) -> None:
        """Goes from the run's checkpoint, if it has one, to the last step, and writes the model."""
        self._resume()
        steps = self.settings.steps
        progress = progress if distributed.rank() == 0 else silent
        batches = prefetch(self.trainer.batch, range(self.done, steps), device)
        with closing(batches), deferred_signals() as pending:
            while self.done < steps:
                with distributed.together():
                    progress(self._stage(), self.done, steps)
                    batch = next(batches)
                self._step(batch)
                if stop := distributed.highest(pending.signal):
                    pending.signal = stop
                    logger.info("Stopping. The same command resumes; Ctrl-C again quits without saving.")
                self._tend(save=bool(stop) or self.done % self.checkpoint_every == 0 or self.done == steps)
                if stop:
                    return  # leaving the block acts on the signal
            with distributed.together():
                progress(self._stage(), steps, steps)
            distributed.on_first(lambda: save_tensors(self.run.model_file, self.trainer.model.state_dict()))

    def _stage(self) -> str:
        latest = [f": validation rank-1 {rank1:.1f}%" for rank1 in self.history.validation.values()][-1:]
        return "".join([f"Training {self.run.record.method}", *latest])

    def _resume(self) -> None:
        checkpoint = distributed.on_first(self.run.load_checkpoint)
        if checkpoint is None:
            return
        self.run.restore(self.trainer, checkpoint)
        self.done = self.saved = checkpoint.step
        self.history = checkpoint.history
        logger.info("Resuming from step %d of %d.", self.done, self.settings.steps)

    def _step(self, batch: Sequence[Tensor]) -> None:
        for group in self.trainer.optimizer.param_groups:
            group["lr"] = group["boost"] * self.settings.rate_at(self.done)
        self.unread[self.done + 1] = self.trainer.step(self.done, batch)
        self.done += 1

    def _tend(self, save: bool) -> None:
        """Whatever is due between two steps."""
        fit = self.done in self.trainer.fitting_steps
        validation = self.validation if self.validation and self.done in self.validation.steps else None
        if save or fit or validation or self.done % CHECK_EVERY == 0:
            losses = self._read_losses()
        if fit or validation:
            self._finite_snapshot()
        if fit:
            self.trainer.fit(self.done)
        if validation:
            self._note_rank1(validation.rank1(self.trainer, self.done))
        if save:
            checkpoint = Checkpoint(self.done, self._finite_snapshot(), self.history)
            distributed.on_first(lambda: checkpoint.save(self.run.checkpoint_file))
            self.saved = self.done
            summary = ", ".join(f"{name} {value:.3g}" for name, value in losses.items())
            logger.info("Saved step %d of %d: %s", self.done, self.settings.steps, summary)

    def _note_rank1(self, rank1: float) -> None:
        self.history.validation[self.done] = rank1
        logger.info("Validation rank-1 after step %d: %.1f%%", self.done, rank1)
        with distributed.together():
            if self.events:
                self.events.append_validation({self.done: rank1})

    def _read_losses(self) -> dict[str, float]:
        """Checks and records the unread steps' losses, averaged over the ranks, and returns the last's."""
        own = torch.stack([torch.stack(list(losses.values())) for losses in self.unread.values()])
        rows = np.mean(distributed.gather(own.tolist()), 0).tolist()
        read = {}
        for (step, names), row in zip(self.unread.items(), rows, strict=True):
            read[step] = dict(zip(names, row, strict=True))
            if cause := self.trainer.diagnose(read[step]):
                raise self._failure(step, cause)
            self.history.append(read[step])
        self.unread.clear()
        with distributed.together():
            if self.events:
                self.events.append(read.items())
        return read[self.done]

    def _finite_snapshot(self) -> dict[str, Tensor]:
        # A step's loss is computed before its update, so a finite loss doesn't vouch for the weights.
        on_host = {name: tensor.cpu() for name, tensor in self.trainer.snapshot().items()}
        with distributed.together():
            for name, tensor in on_host.items():
                if not tensor.isfinite().all():
                    raise self._failure(self.done, f"{name} is no longer finite. Try a lower learning_rate")
        return on_host

    def _failure(self, step: int, cause: str) -> GaitfastError:
        advice = f", in a new run folder. The checkpoint of step {self.saved} is kept" if self.saved else ""
        return GaitfastError(f"Training stopped at step {step}: {cause}{advice}.")


@dataclass
class Pending:
    signal: int = 0  # its number, once one has come


@contextmanager
def deferred_signals() -> Iterator[Pending]:
    """Notes a signal, and acts on it when the block ends. A Ctrl-C after that signal isn't held back.

    Python runs handlers on the main thread only, so on another thread the caller's stay in place.
    """
    pending, previous = Pending(), {}

    def note(number: int, frame: FrameType | None) -> None:
        if pending.signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        pending.signal = number

    try:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # None can't be put back
                    previous[number] = signal.signal(number, note)
        yield pending
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if pending.signal:
        if callable(handler := previous.get(signal.Signals(pending.signal))):
            handler(pending.signal, None)
        # An exception, where SIGTERM's default is sudden death, so that the caller's cleanup runs.
        raise KeyboardInterrupt if pending.signal == signal.SIGINT else SystemExit(128 + pending.signal)
