"""Opens a run, or claims a folder for one."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import nn

from gaitfast.core.files import (
    PARTIAL_SUFFIX,
    PathLike,
    check_size,
    contents_checksum,
    refuse_newer,
    sync_folder,
    write_atomically,
    writing,
)
from gaitfast.core.names import is_litter
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.imaging.align import preprocessing
from gaitfast.models.settings import Recipe
from gaitfast.models.trainer import Trainer, layout
from gaitfast.runs import bundled
from gaitfast.runs.checkpoint import Checkpoint
from gaitfast.runs.record import SEEN, Record, Start, read_record
from gaitfast.runs.tensors import load_tensors

logger = logging.getLogger(__name__)

FORMAT = "gaitfast-run"
VERSION = 4
RECORD_FILE = "run.json"
LOCK_FILE = ".lock"
EVENTS_FILE = "events.out.tfevents.gaitfast"
MOST_RECORD_BYTES = 64 << 20  # two million walks take 50 MiB
# A folder that holds only these and litter counts as empty.
LEFTOVERS = {LOCK_FILE, RECORD_FILE + PARTIAL_SUFFIX, EVENTS_FILE, "lost+found"}


class Run:
    """A run's folder, opened for reading. Every function that takes a run's path takes this too.

    "pretrained" is the newest bundled model, and "pretrained-1" that version of it, unless the current folder
    has a run of that name.

    Attributes:
        path: the folder.
        record: what the run was trained from, such as its `method`, `settings` and `protocol`.
        is_bundled: whether it is a part of the package, in which nothing may be written.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        if not (self.path / RECORD_FILE).exists():
            self.path = bundled.bundled_folder(str(path)) or self.path
        self.is_bundled = self.path.resolve().parent == bundled.FOLDER.resolve()
        self.model_file = self.path / "model.safetensors"
        self.checkpoint_file = self.path / "checkpoint.safetensors"
        self.events_file = self.path / EVENTS_FILE
        self.version, self.record = _read_record(self.path)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def load_model(self, device: str | torch.device = "cpu") -> nn.Module:
        """The trained model, in eval mode."""
        weights = load_tensors(self._finished_model())
        weights |= {name: x.float() for name, x in weights.items() if x.dtype == torch.float16}  # as bundled
        with torch.device("meta"):
            model = self.record.build_model()
        if layout(weights) != layout(model.state_dict()):
            raise GaitfastError(f"{self.model_file} doesn't belong to the {RECORD_FILE} beside it.")
        model.load_state_dict(weights, assign=True)
        return model.to(device).eval()

    def digest(self) -> str:
        """Tells a finished run's model from every other, wherever its folder lies."""
        with self._finished_model().open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def as_starts(self) -> tuple[Start, ...]:
        """The `starts` of a run that starts from this one."""
        seen = {name: getattr(self.record, name) for name in SEEN}
        own = Start(name=self.path.resolve().name, model=self.digest(), version=self.version, **seen)
        return own, *self.record.starts

    def earlier_stages(self) -> Iterator["Run"]:
        """For each run that it descends from, this run as if it had seen just what that one saw."""
        for start in self.record.starts:
            stage, seen = copy(self), {name: getattr(start, name) for name in SEEN}
            stage.version, stage.record = start.version, replace(self.record, starts=(), **seen)
            yield stage

    def load_checkpoint(self) -> Checkpoint | None:
        if not self.checkpoint_file.exists():
            return None
        return Checkpoint.load(self.checkpoint_file, self.record.settings.steps)

    def history(self) -> dict[str, np.ndarray]:
        """`step` and each loss at every step up to the last checkpoint. Empty where none were kept."""
        checkpoint = self.load_checkpoint()
        return checkpoint.loss_table() if checkpoint else {}

    def validation(self) -> dict[int, float]:
        """The validation subjects' rank-1, in percent, after each count of steps at which it was measured."""
        checkpoint = self.load_checkpoint()
        return checkpoint.history.validation if checkpoint else {}

    def restore(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        """Gives a trainer the state in one of this run's checkpoints."""
        try:
            trainer.restore(checkpoint.state)
        except (KeyError, ValueError, IndexError, RuntimeError) as error:
            raise GaitfastError(f"{self.checkpoint_file} doesn't belong to this run.") from error
        trainer.keep_first_plan(checkpoint.history.length_at(0, self.record.settings.steps))

    def check_store(self, store: Store) -> None:
        """Refuses frames that weren't made as the training frames were.

        A pretrained model has no store to be like, so it also takes colour frames, and reads their masks.
        """
        is_pretrained = not self.record.subjects and self.record.preprocessing == preprocessing(colour=False)
        if is_pretrained and store.preprocessing == preprocessing(colour=True):
            return
        if differences := self.record.store_differences(store):
            raise GaitfastError(
                f"{store.path} wasn't prepared like the data that trained {self.path}: "
                f"{'; '.join(differences)}. Prepare it the same way, or train a model on it."
            )

    def _finished_model(self) -> Path:
        if not self.model_file.exists():
            raise GaitfastError(f"{self.path} hasn't finished training. Run its train command again.")
        return self.model_file


def older_settings(path: Path, method: str, recipe: Recipe) -> dict[str, object]:
    """The settings of the run in this folder that the command which began it wouldn't choose today."""
    if not (path / RECORD_FILE).exists() or (run := Run(path)).record.method != method:
        return {}
    if run.version == 1 and recipe == "default":  # its defaults were different
        return asdict(run.record.settings)
    return run.record.settings.added_since(run.version)


@contextmanager
def claim_run(path: Path, record: Record) -> Iterator[Run]:
    """Starts a run, or reopens one with the same record or fewer steps, and keeps other processes out of it.

    A new run that fails before its first checkpoint leaves the folder free for other settings.
    """
    if path.resolve().is_relative_to(bundled.FOLDER.resolve()):
        raise GaitfastError(f"{path} is a part of gaitfast. Train in a new folder, with --init pretrained.")
    with _locked(path):
        if is_new := not (path / RECORD_FILE).exists():
            _write_record(path, asdict(record), VERSION)
        run = Run(path)
        steps, earlier = record.settings.steps, run.record.settings.steps
        as_begun = replace(record, settings=replace(record.settings, steps=min(steps, earlier)))
        if differences := run.record.differences(as_begun):
            raise GaitfastError(
                f"{path} holds a run with other settings, in which {'; '.join(differences)}. "
                "Repeat its settings to resume it, or choose another folder."
            )
        if steps > earlier:
            run = _lengthen(run, steps)
        try:
            yield run
        except GaitfastError:
            if is_new and not run.checkpoint_file.exists():
                (path / RECORD_FILE).unlink(missing_ok=True)
            raise


def _lengthen(run: Run, steps: int) -> Run:
    """Makes it an unfinished run of more steps. After a crash, either command takes it up again."""
    checkpoint, earlier = run.load_checkpoint(), run.record.settings.steps
    if run.model_file.exists() and not checkpoint:
        raise GaitfastError(
            f"{run.path} has no {run.checkpoint_file.name} to go on from. To start from its weights, train "
            f"in a new folder with --init {run.path}."
        )
    if checkpoint:
        checkpoint.history.earlier_lengths.setdefault(checkpoint.step, earlier)
        checkpoint.save(run.checkpoint_file)
    # Galleries need the very model that made them, so the finished one stays, as a run of its own.
    kept, record_file = run.path / f"steps-{earlier}", run.path / RECORD_FILE
    results = [*run.path.glob("calibration*.safetensors"), *run.path.glob("report-*.html"), run.model_file]
    if run.model_file.exists():
        with writing(kept):
            kept.mkdir(exist_ok=True)
            write_atomically(kept / RECORD_FILE, record_file.read_bytes())
            for file in results:
                file.replace(kept / file.name)
            sync_folder(kept)
        logger.info("The model of %d steps is kept in %s, for the galleries that it made.", earlier, kept)
    # The file keeps its version, and with it the settings that the version implies.
    contents = json.loads(record_file.read_bytes())
    contents["settings"]["steps"] = steps
    _write_record(
        run.path,
        {key: contents[key] for key in contents if key not in ("format", "version", "crc32")},
        run.version,
    )
    return Run(run.path)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with writing(path):
        names = {entry.name for entry in path.iterdir()} if path.is_dir() else set()
        is_used = not all(map(is_litter, names - LEFTOVERS))
        if path.is_file() or (is_used and RECORD_FILE not in names):
            raise GaitfastError(f"{path} exists and is not a run. Choose a new or empty folder.")
        if not path.exists():
            path.mkdir(parents=True, exist_ok=True)
            sync_folder(path.parent)
        try:
            lock = FileLock(path / LOCK_FILE).acquire(blocking=False)
        except Timeout as error:
            raise GaitfastError(f"Another process is training {path}.") from error
    with lock:
        yield


def _write_record(path: Path, fields: dict[str, Any], version: int) -> None:
    contents = {"format": FORMAT, "version": version, "crc32": contents_checksum(fields), **fields}
    text = json.dumps(contents, indent=2).encode() + b"\n"
    if len(text) > MOST_RECORD_BYTES:
        raise GaitfastError(f"A run's record can't list so many walks in {MOST_RECORD_BYTES >> 20} MiB.")
    write_atomically(path / RECORD_FILE, text)


def _read_record(path: Path) -> tuple[int, Record]:
    file = path / RECORD_FILE
    if not file.is_file():
        cause = f"it has no {RECORD_FILE}" if path.exists() else "it doesn't exist"
        raise GaitfastError(f"{path} is not a run: {cause}. `gaitfast train` makes one.")
    check_size(file, MOST_RECORD_BYTES)
    try:
        contents = dict(json.loads(file.read_bytes()))
        if contents.pop("format", None) != FORMAT:
            raise GaitfastError(f"{path} is not a run: another tool wrote its {RECORD_FILE}.")
        if type(version := contents.pop("version", None)) is not int or version < 1:
            raise ValueError("it has no version")
        refuse_newer(path, "run", version, VERSION)
        if "crc32" in contents and contents.pop("crc32") != contents_checksum(contents):
            raise ValueError("it doesn't match its checksum")
        return version, read_record(contents, version, f"{file} is damaged")
    except (ValueError, TypeError, RecursionError) as error:
        raise GaitfastError(f"{file} is damaged ({error}).") from error
