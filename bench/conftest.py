"""The `race` fixture: gaitfast against its peers in one run, with a table of ratios at the end."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import pytest
import torch

Work = Callable[[], object]
Race = Callable[..., None]

_results: dict[str, tuple[dict[str, float], float | None]] = {}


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
def race(benchmark: Any, request: pytest.FixtureRequest) -> Race:
    """`race(ours, {"peer": work, ...}, target=2.0)`, where each contender is a call without arguments.

    Contenders take turns, so that a noisy machine slows them alike, and each one's median counts.
    """

    def run(ours: Work, peers: Mapping[str, Work], target: float | None = None) -> None:
        contenders = {"gaitfast": ours, **peers}
        budget = request.config.getoption("--race-seconds")
        for work in contenders.values():
            _seconds(work, 1)  # compiles
        rough = {name: _seconds(work, 1) for name, work in contenders.items()}
        rounds = max(3, min(15, int(budget / max(rough.values()))))
        calls = {name: max(1, int(budget / rounds / seconds)) for name, seconds in rough.items()}
        samples: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, work in contenders.items():
                samples[name].append(_seconds(work, calls[name]))
        medians = {name: statistics.median(times) for name, times in samples.items()}
        _results[request.node.name.removeprefix("test_")] = medians, target
        benchmark.extra_info.update(seconds=medians, target=target, threads=torch.get_num_threads())
        benchmark.pedantic(_seconds, (ours, 1), rounds=min(100, calls["gaitfast"] * 2))

    return run


def pytest_terminal_summary(terminalreporter: Any) -> None:
    terminalreporter.section(f"ratio to the fastest peer (median ms; torch {torch.__version__})")
    for name, (medians, target) in _results.items():
        ours, *peers = medians.values()
        ratio = min(peers) / ours
        verdict = "" if target is None else f" (target {target:g}×: {'met' if ratio >= target else 'MISSED'})"
        times = ", ".join(f"{contender} {seconds * 1e3:.4g}" for contender, seconds in medians.items())
        terminalreporter.line(f"{name}: {ratio:.2f}×{verdict}; {times}")
