"""What each GPU's trials found: which kernels are right, which are faster than PyTorch, and with which tiles.

It is kept on disk, so that a second process pays nothing and computes as the first did.
"""

import contextlib
import functools
import importlib.util
import json
import logging
import os
import platform
import re
import threading
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from gaitfast.core.files import contents_checksum, write_atomically
from gaitfast.errors import GaitfastError
from gaitfast.ops.native import native
from gaitfast.ops.worker import Finding, Worker

logger = logging.getLogger(__name__)


def typical_batch(batch: int) -> int:
    """The size that stands for `batch`'s range. It is odd, so that a trial meets the edges of the tiles."""
    return 3 if batch < 12 else 31 if batch < 96 else 127


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()


def _path(device: torch.device) -> Path:
    """Another card, torch, Triton or gaitfast has another file."""
    # Triton's first file holds its version.
    modules = map(importlib.util.find_spec, ("triton", native.__name__))
    files = [Path(str(module.origin)) for module in modules if module and module.origin]
    for package in ("gaitfast.ops", "gaitfast.kernels"):
        files += sorted(Path(importlib.import_module(package).__path__[0]).glob("*.py"))
    checksum = zlib.crc32(b"".join([torch.__version__.encode(), *map(Path.read_bytes, files)]))
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    name = re.sub(r"\W+", "-", device_name(device))
    return Path(os.environ.get("GAITFAST_CACHE") or caches / "gaitfast") / f"{name}-{checksum:08x}.json"


class Verdicts:
    """One device's findings. A file that is damaged or can't be written only makes trials run again."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.path = device, _path(device)
        self.failures: dict[str, str] = {}  # the reason, by op
        self.trials: dict[str, dict[str, Any]] = {}  # the error and both times, by op, sizes and precision
        self.tiles: dict[str, str] = {}  # by layer shape
        self._answers: dict[tuple[Any, ...], bool] = {}
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        self._worker = Worker("triton")
        self.read()

    def contents(self) -> dict[str, dict[str, Any]]:
        return {"failures": self.failures, "trials": self.trials, "tiles": self.tiles}

    def read(self) -> None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            checksum, saved = json.loads(self.path.read_bytes())
            if checksum == contents_checksum(saved):
                for name, known in self.contents().items():
                    known.update(saved[name] | known)

    @contextlib.contextmanager
    def _updating(self) -> Iterator[None]:
        """Other threads and ranks wait meanwhile, and so take the same choices."""
        from filelock import FileLock  # slow to import

        with self._lock, contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError, NotImplementedError):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self.path.with_suffix(".lock")))
            self.read()
            yield
            with contextlib.suppress(GaitfastError, OSError):
                contents = self.contents()
                write_atomically(self.path, json.dumps([contents_checksum(contents), contents]).encode())

    def _warn(self, op: str, reason: str) -> None:
        if op not in self._warned:
            self._warned.add(op)
            warnings.warn(
                f"gaitfast runs {op} in plain PyTorch on {self.device}, because {reason}. "
                "`gaitfast selftest` checks the kernel again.",
                stacklevel=2,
            )

    def _try(self, op: str, precision: str, sizes: tuple[int, ...], batch: int) -> bool:
        key = f"{op} {list(sizes)}, batch {batch}, {precision}"
        if key not in self.trials and op not in self.failures:
            with self._updating(), self._worker.lent() as worker:
                if key not in self.trials and op not in self.failures:
                    logger.info("Checking and timing the GPU kernel of %s. The result is kept.", key)
                    question = (op, str(self.device), precision, sizes, batch, self.tiles)
                    self._note(op, key, worker.call("gaitfast.ops.kernel_trials:trial", *question))
        times = self.trials.get(key)
        return not self.has_failed(op) and times is not None and times["seconds"] <= times["pytorch_seconds"]

    def _note(self, op: str, key: str, found: Finding) -> None:
        if not found.failure:
            self.tiles.update(found.tiles)
            self.trials[key] = {
                name: getattr(found, name) for name in ("error", "seconds", "pytorch_seconds")
            }
        elif found.is_lasting:
            self.failures[op] = f"{found.failure} ({key})"
        else:
            self._warn(op, f"its kernel couldn't be checked: {found.failure}")

    def has_failed(self, op: str) -> bool:
        """The first time that it says yes, it warns."""
        if op in self.failures:
            self._warn(op, f"its kernel failed: {self.failures[op]}")
        return op in self.failures

    def favour_kernel(self, op: str, precision: str, sizes: tuple[int, ...], batch: int) -> bool:
        """Whether our kernel is right and no slower than PyTorch. The first time, a trial finds out.

        The answer never changes, since a checkpoint must recompute as it computed.
        """
        question = (op, precision, sizes, batch)
        if question not in self._answers:
            self._answers[question] = self._try(*question)
        return self._answers[question]

    def record_failure(self, op: str, found: Finding) -> None:
        if found.is_lasting:
            with self._updating():
                self.failures.setdefault(op, found.failure)

    def forget_failures(self) -> None:
        with self._updating():
            self.failures.clear()
            self._answers.clear()


@functools.cache
def verdicts(device: torch.device) -> Verdicts:
    return Verdicts(device)
