"""Evaluating a file of 25,000 embeddings of 256 × 16, against a loop over pairs of views and parts."""

import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache, partial
from importlib import import_module
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import Tensor

from bench import scale
from gaitfast.evaluation import evaluate, load_protocol

WALKS, SIZE, PARTS = 25_000, 256, 16
COMMAND = "import runpy; runpy.run_module('gaitfast', run_name='__main__')"


def casia_e() -> list[tuple[str, str, str]]:
    """Each subject has 988 walks, of which 52 are in the gallery."""
    scenes = [("1", "nm"), *product(("2", "3", "3_s"), ("nm", "bg", "cl"))]
    conditions = [f"{h}-scene{s}-{dress}-{n}" for h, (s, dress), n in product("HL", scenes, "12")]
    views = [f"{degrees:03d}" for degrees in range(0, 181, 15)]
    return list(product(map(str, range(201, 1015)), conditions, views))[:WALKS]


def sustech1k() -> list[tuple[str, str, str]]:
    """800 subjects, who each have a gallery walk and one or two probes in every view."""
    kinds = ["nm", "bg", "cr", "cl", "bg-nt", "ub", "cr-uf", "cr-oc", "cr", "bg-cr"]
    views = [
        *(f"{degrees:03d}" for degrees in range(0, 316, 45)),
        "000-far",
        "090-near",
        "180-far",
        "270-far",
    ]
    takes = [
        (n, f"0{take}-{kinds[(n + take) % 10]}" if take else "00-nm") for take in range(3) for n in range(800)
    ]
    return [(f"{subject:04d}", condition, view) for subject, condition in takes for view in views][:WALKS]


def write_embeddings(path: Path, walks: list[tuple[str, str, str]]) -> None:
    random, (labels, types, views) = np.random.default_rng(0), np.array(walks).T
    people = np.unique(labels, return_inverse=True)[1]
    embeddings = random.standard_normal((len(walks), SIZE, PARTS), np.float32)
    embeddings += 0.2 * random.standard_normal((people.max() + 1, SIZE, PARTS), np.float32)[people]
    np.savez(path, embeddings=embeddings, labels=labels, types=types, views=views)


def rank1_by_loop(path: Path, name: str, metric: str, tuned: bool) -> dict[str, float]:
    """Plain, it picks each pair of views' walks and slices out their parts.

    Tuned, it gathers each view once, with every part contiguous, and calls PyTorch's fused functions.
    """
    with np.load(path) as file:
        embeddings, types, views = torch.from_numpy(file["embeddings"]), file["types"], file["views"]
        people = torch.from_numpy(np.unique(file["labels"], return_inverse=True)[1])
    protocol = load_protocol(name)
    if metric == "cosine":
        embeddings = torch.nn.functional.normalize(embeddings)

    def walks_in(patterns: list[str]) -> Callable[[str], tuple[Tensor, Tensor]]:
        wanted = np.isin(types, [t for t in set(types) if any(fnmatchcase(t, p) for p in patterns)])

        def from_view(view: str) -> tuple[Tensor, Tensor]:
            rows = torch.from_numpy(np.flatnonzero(wanted & (views == view)))
            parts = embeddings.index_select(0, rows).permute(2, 0, 1)
            return parts.contiguous() if tuned else parts, people[rows]

        return cache(from_view) if tuned else from_view

    def add_distances(total: Tensor, x: Tensor, y: Tensor) -> None:
        if metric == "cosine":
            total.addmm_(x, y.T, alpha=-1)
        elif tuned:
            total += torch.cdist(x, y)
        else:
            total += (x.square().sum(1)[:, None] + y.square().sum(1) - 2 * (x @ y.T)).relu().sqrt()

    gallery, rank1, all_views = walks_in(protocol.gallery or []), {}, set(views)
    for probe_set, probes in (protocol.probes or {}).items():
        probing, cells = walks_in(probes.conditions), []
        for own in all_views:
            ours, truth = probing(own)
            for theirs, enrolled in map(gallery, all_views - {own}):
                distances = torch.zeros(len(truth), len(enrolled))
                for x, y in zip(ours, theirs, strict=True):
                    add_distances(distances, x, y)
                cells.append((enrolled[distances.argmin(1)] == truth).double().mean().item())
        rank1[probe_set] = 100 * float(np.mean(cells))
    return rank1


@pytest.fixture(scope="module", params=["casia-e", "sustech1k"])
def file(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("embeddings") / f"{request.param}.npz"
    write_embeddings(path, casia_e() if request.param == "casia-e" else sustech1k())
    return path


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_evaluate_embeddings(file: Path, metric: str, capsys: pytest.CaptureFixture[str]) -> None:
    """Each takes seconds, so they run once. gaitfast gives every metric, and the loops only rank-1."""
    import_module("scipy.special")
    np.ones(
        2**27
    )  # a virtual machine is slow to give memory for the first time, which would count against one
    contenders = {
        "gaitfast": lambda: evaluate(file, protocol=file.stem, metric=metric, device="cpu").rank1,
        "plain loop": partial(rank1_by_loop, file, file.stem, metric, tuned=False),
        "tuned loop": partial(rank1_by_loop, file, file.stem, metric, tuned=True),
    }
    seconds, rank1 = {}, {}
    for name, work in contenders.items():
        start = time.process_time()
        rank1[name] = work()
        seconds[name] = time.process_time() - start
        assert rank1[name] == pytest.approx(rank1["gaitfast"], abs=0.01)  # a near tie may fall either way
    times = (f"{name} {each:.1f} CPU s ({each / seconds['gaitfast']:.2f}×)" for name, each in seconds.items())
    with capsys.disabled():
        print(f"\n{file.stem}, {metric}: {', '.join(times)}")


def test_memory_of_the_command(file: Path, capsys: pytest.CaptureFixture[str]) -> None:
    options = ["--metric", "euclidean", "--device", "cpu", "--report", file.with_suffix(".html")]
    seconds, memory = scale.measure(COMMAND, "evaluate", file, "--protocol", file.stem, *options)
    with capsys.disabled():
        print(f"\n{file.stem}, with its report: {seconds:.1f} CPU s, peak {memory:,.0f} MiB")
    assert memory * 2**20 < 3e9
