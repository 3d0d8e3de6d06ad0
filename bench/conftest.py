"""The `race` fixture: gaitfast against its peers in one run, with a table of ratios at the end."""

import fcntl
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import pytest
import torch

Work = Callable[[], object]
Race = Callable[..., None]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--race-seconds", type=float, default=2.0, help="about how long to time each contender")


def _seconds(work: Work, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


@pytest.fixture
def machine(tmp_path_factory: pytest.TempPathFactory) -> Iterator[IO[str]]:
    """A lock. Under `pytest -n`, tests share it while they compile, and each has it alone while it times."""
    with (tmp_path_factory.getbasetemp().parent / "race.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield lock


@pytest.fixture
def race(benchmark: Any, request: pytest.FixtureRequest, machine: IO[str]) -> Race:
    """`race(ours, {"peer": work, ...}, target=2.0)`, where each contender is a call without arguments.

    Contenders take turns, so that a noisy machine slows them alike, and each one's median counts.
    """

    def run(ours: Work, peers: Mapping[str, Work], target: float | None = None) -> None:
        contenders = {"gaitfast": ours, **peers}
        budget = request.config.getoption("--race-seconds")
        for work in contenders.values():
            _seconds(work, 1)  # compiles
        fcntl.flock(machine, fcntl.LOCK_EX)
        _seconds(ours, 1)  # on a GPU, the second call captures a graph
        rough = {name: _seconds(work, 1) for name, work in contenders.items()}
        rounds = max(3, min(15, int(budget / max(rough.values()))))
        calls = {name: max(1, int(budget / rounds / seconds)) for name, seconds in rough.items()}
        samples: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, work in contenders.items():
                samples[name].append(_seconds(work, calls[name]))
        medians = {name: statistics.median(times) for name, times in samples.items()}
        request.node.user_properties.append(
            ("race", (request.node.name.removeprefix("test_"), medians, target))
        )
        benchmark.extra_info.update(seconds=medians, target=target, threads=torch.get_num_threads())
        benchmark.pedantic(_seconds, (ours, 1), rounds=min(100, calls["gaitfast"] * 2))

    return run


def pytest_terminal_summary(terminalreporter: Any) -> None:
    terminalreporter.section(f"ratio to the fastest peer (median ms; torch {torch.__version__})")
    reports = terminalreporter.stats.get("passed", [])
    races = (value for report in reports for key, value in report.user_properties if key == "race")
    for name, medians, target in sorted(races, key=lambda race: race[0]):
        ours, *peers = medians.values()
        ratio = min(peers) / ours
        verdict = "" if target is None else f" (target {target:g}×: {'met' if ratio >= target else 'MISSED'})"
        times = ", ".join(f"{contender} {seconds * 1e3:.4g}" for contender, seconds in medians.items())
        terminalreporter.line(f"{name}: {ratio:.2f}×{verdict}; {times}")
