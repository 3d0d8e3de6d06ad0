"""Runs checks in a second process.

There they touch none of the caller's state: random numbers, autocast, tracing or graph capture. And a kernel
that crashes, hangs or ruins the CUDA context takes only that process with it.
"""

import contextlib
import json
import os
import pkgutil
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

_LONGEST_CALL, _LINGER = 300, 10  # seconds
_MARK = "outcome: "  # sets answers apart from whatever else is printed
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)


class Inconclusive(Exception):
    """A check failed before it reached the kernel."""


@dataclass(frozen=True)
class Finding:
    """What a check found."""

    error: float | None = None  # relative, the worst of the result and its gradients
    seconds: float | None = None
    pytorch_seconds: float | None = None
    tiles: dict[str, str] = field(default_factory=dict)
    failure: str = ""
    is_lasting: bool = True  # False if the failure says nothing about the kernel


def _without_paths(text: str) -> str:
    """One short line, fit for a public bug report."""
    if len(home := os.environ.get("HOME", "")) > 1:
        text = text.replace(home, "/home/user")  # it may hold a space, where the pattern below stops
    text = " ".join(re.sub(r"(/+[^\s'\",:/]+){2,}/?", "<path>", text).split())
    return text if len(text) <= 400 else f"{text[:150]} … {text[-250:]}"


def finding_of(error: Exception) -> Finding:
    text = str(error) if isinstance(error, Inconclusive) else f"{type(error).__name__}: {error}"
    is_passing = isinstance(error, Inconclusive | MemoryError | OSError) or "out of memory" in text
    return Finding(failure=_without_paths(text), is_lasting=not is_passing)


def _finding_of_exit(status: int, last_line: str) -> Finding:
    if status == -signal.SIGALRM:
        return Finding(failure=f"the check didn't finish in {_LONGEST_CALL} seconds")
    if -status in _CRASHES:
        return Finding(failure=f"the check crashed with {signal.Signals(-status).name}")
    reason = _without_paths(f"the check's process ended with status {status}. {last_line}")
    return Finding(failure=reason, is_lasting=False)


class Worker:
    """A process on one back end, which starts when it is needed and is replaced after every failure."""

    def __init__(self, backend: str | None) -> None:
        self._backend = backend
        self._child: subprocess.Popen[str] | None = None
        self._lock, self._closer = threading.Lock(), threading.Timer(0, self.close)

    @contextlib.contextmanager
    def lent(self) -> Iterator["Worker"]:
        """The process lingers after the block, since checks come in bunches and starting it takes seconds."""
        with self._lock:
            self._closer.cancel()
            try:
                yield self
            except BaseException:
                self.close()
                raise
            self._closer = threading.Timer(_LINGER, self._close_if_idle)
            self._closer.daemon = True
            self._closer.start()

    def _close_if_idle(self) -> None:
        with self._lock:
            self.close()

    def call(self, function: str, *arguments: Any) -> Finding:
        """`function` is "module:name". It takes what JSON can hold and returns a Finding."""
        try:
            finding = self._ask(json.dumps([_LONGEST_CALL, function, arguments]))
        except OSError as error:
            finding = finding_of(error)
        if finding.failure:
            self.close()
        return finding

    def _ask(self, question: str) -> Finding:
        child = self._child = self._child or self._start()
        assert child.stdin and child.stdout
        print(question, file=child.stdin, flush=True)
        last_line = ""
        for line in child.stdout:
            if line.startswith(_MARK):
                return Finding(**json.loads(line.removeprefix(_MARK)))
            last_line = line.strip() or last_line
        return _finding_of_exit(child.wait(), last_line)

    def _start(self) -> subprocess.Popen[str]:
        # Not multiprocessing, which would run the caller's script again.
        path = os.pathsep.join(map(str, [*sys.path, Path(__file__).parents[2]]))
        return subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env={**os.environ, "PYTHONPATH": path, "GAITFAST_BACKEND": self._backend or ""},
            start_new_session=True,  # Ctrl-C is for the caller, who may want to finish a step first
        )

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            with contextlib.suppress(BrokenPipeError), child:
                child.kill()


def answer(function: str, *arguments: Any) -> Finding:
    try:
        return pkgutil.resolve_name(function)(*arguments)
    except Exception as error:
        return finding_of(error)


def serve() -> None:
    for line in sys.stdin:
        seconds, function, arguments = json.loads(line)
        signal.alarm(seconds)  # ends the process even inside the driver, and even if the caller has gone
        finding = answer(function, *arguments)
        signal.alarm(0)
        print(f"\n{_MARK}{json.dumps(asdict(finding))}", flush=True)
