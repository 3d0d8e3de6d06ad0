"""What is particular to the C++ chain: its choice of paths, its threads and its memory."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from gaitfast import ops
from gaitfast.ops import reference
from tests.ops.problems import batch_norm, chains, generator, in_float64, relative_error

SETTINGS = {"steps": 2, "noise": 0.01, "seed": 5}


def error(problem, mask=None, run=ops.langevin):
    z = problem[0]
    expected = reference.langevin(*in_float64(*problem), mask=mask, **SETTINGS)
    return relative_error(run(*problem, mask=mask, **SETTINGS) - z, expected - z)


def without_gates(width):
    """A gate that rounding flips would hide smaller errors."""
    return [batch_norm(width)]


@pytest.mark.parametrize(
    ("widths", "count"),
    [
        ([9, 290, 70, 1], 1),  # small tiles, and a depth of several sweeps
        ([33, 40, 33, 17, 3], 67),  # two blocks of chains, and uneven passes
        ([5, 20, 3, 18, 6], 7),  # a thin layer in the middle, and a wide one last
        ([4, 9, 9, 9, 9, 9, 2], 2),  # 128×128: an image spans several batches of tiles
        ([3, 6, 1], 1100),  # two groups of chains
    ],
    ids=str,
)
def test_paths_match_float64(isa, widths, count):
    assert error(chains([generator(widths, without_gates)], count)) < 2e-5


def test_views_that_differ_and_go_missing(isa):
    views = [
        generator([6, 20, 9, 2]),
        generator([6, 3, 33, 2], last=nn.Tanh),
        generator([6, 8, 4, 2], last=None),
    ]
    z, views, targets = chains(views, 70)
    mask = torch.rand(3, 70, 1, 1, 1) < 0.6
    mask[1], mask[:, 3] = False, False
    assert error((z, views, targets.masked_fill(~mask, torch.nan)), mask) < 2e-5


def test_one_seen_pixel_counts_as_a_view():
    mask = torch.zeros(1, 2, 2, 8, 8)
    mask[0, 1, -1, -1, -1] = 100
    assert error(chains([generator([6, 9, 2])], 2), mask) < 2e-5


@pytest.mark.parametrize(("views", "count"), [(1, 1), (5, 13), (2, 70)])
@pytest.mark.parametrize("autocast", [False, True])
def test_result_ignores_the_thread_count(threads, views, count, autocast):
    problem, results = chains([generator([7, 70, 40, 20, 3]) for _ in range(views)], count), []
    for team in (1, 2, 3, 12):
        threads(team)
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            results.append(ops.langevin(*problem, **SETTINGS))
    assert all(torch.equal(result, results[0]) for result in results)


def test_calls_from_several_python_threads():
    problems = [chains([generator([7, 20 + count, 10, 1])], count) for count in range(1, 9)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda problem: ops.langevin(*problem, **SETTINGS), problems))
    assert all(map(torch.equal, results, (ops.langevin(*problem, **SETTINGS) for problem in problems)))


def test_bfloat16_error_is_within_twice_pytorchs(isa):
    problem = chains([generator([20, 128, 64, 32, 1], without_gates, last=None)], 16)
    with torch.autocast("cpu", torch.bfloat16):
        ours, pytorchs = error(problem), error(problem, run=reference.langevin)
    assert ours < 2 * pytorchs
    assert (ours > 1e-4) == (isa == "avx512bf16")


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_refuses_a_layer_without_channels(isa):
    hollow = nn.Sequential(nn.ConvTranspose2d(3, 0, 4), nn.ConvTranspose2d(0, 8, 4, 2, 1, bias=False))
    with pytest.raises(ValueError, match=r"generators\[0\]"):
        ops.langevin(torch.zeros(1, 3), [hollow], torch.zeros(1, 1, 8, 8, 8))


GROWTH = """
import resource, torch
from gaitfast import ops
from tests.ops.problems import generator

def peak_megabytes(count):
    ops.langevin(torch.randn(count, 8), views, torch.rand(32, 32).expand(1, count, 1, 32, 32), steps=1)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

views = [generator([8, 16, 16, 16, 1])]
print(-peak_megabytes(1000) + peak_megabytes(10_000))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_memory_stays_bounded_as_chains_grow_tenfold(pytestconfig):
    """Keeping the activations of 9,000 more chains would take 230 MB."""
    growth = subprocess.check_output([sys.executable, "-c", GROWTH], cwd=pytestconfig.rootpath)
    assert float(growth) < 20
