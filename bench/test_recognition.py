"""MvGSR's inference against a cold start, and the time and memory of evaluation at scale."""

import os
import pickle
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
import torch

from bench import scale
from gaitfast import ops
from gaitfast.data import Store, Walk, prepare
from gaitfast.evaluation import Protocol, load_protocol
from gaitfast.evaluation.matching import Outcomes, match
from gaitfast.evaluation.metrics import measure
from gaitfast.models.gaitnet.network import GaitNet
from gaitfast.models.gaitnet.recogniser import GaitNetRecogniser
from gaitfast.models.gaitnet.settings import GaitNetSettings
from gaitfast.models.mvgsr.inference import infer_latents
from gaitfast.models.mvgsr.network import Mvgsr
from gaitfast.models.mvgsr.recogniser import MvgsrRecogniser
from gaitfast.models.mvgsr.settings import MvgsrSettings
from gaitfast.models.recogniser import Recogniser
from gaitfast.models.views import read_examples
from gaitfast.protocols.protocol import ProbeSet
from gaitfast.protocols.trials import Trials
from gaitfast.runs import Run
from gaitfast.training import train

COLD_STEPS = 200
WALKS = 10_000
COMMAND = "import runpy; runpy.run_module('gaitfast', run_name='__main__')"


@torch.no_grad()
def steps_to_cold_energy(run: Run, store: Store) -> list[str]:
    """For each view, how many steps bring the test walks' mean energy down to that of a cold start."""
    model, (_, test) = run.load_model(), load_protocol(run.record.protocol).split(store.walks)
    assert isinstance(model, Mvgsr)
    settings, lines = model.settings, []
    for view, name in enumerate(run.record.views):
        walks = np.array([[index] for index in test if store.walks[index].view == name])
        geis = read_examples(store, walks, settings, "none").images[0]
        targets = model.targets(geis[None], slice(view, view + 1))
        zeros = torch.zeros(len(geis), settings.latent_size)
        sampled, cold = (
            model.energy(z, geis, view).mean()
            for noise in (1.0, 0.0)
            for z in [
                ops.langevin(zeros, [model.generators[view]], targets, steps=COLD_STEPS, noise=noise, seed=0)
            ]
        )
        for steps in range(5, COLD_STEPS + 1, 5):
            model.settings = replace(settings, inference_steps=steps)
            if (warm := model.energy(infer_latents(model, geis, view), geis, view).mean()) <= cold:
                break
        lines.append(
            f"view {name}: energy {warm:.2f} in {steps} steps; {COLD_STEPS} cold steps reach {cold:.2f} "
            f"without noise and {sampled:.2f} with it"
        )
    return lines


@pytest.mark.skipif("GAITFAST_TEST_DATA" not in os.environ, reason="needs the real data")
@pytest.mark.parametrize("name", ["casia-a", "casia-c"])
def test_inference_steps(name: str, tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    prepare(Path(os.environ["GAITFAST_TEST_DATA"], f"{name}.tar.gz"), tmp_path / "data")
    run = train("mvgsr", tmp_path / "data", tmp_path / "run", protocol=name)
    with capsys.disabled():
        print(
            "", *(f"{name} {line}" for line in steps_to_cold_energy(run, Store(tmp_path / "data"))), sep="\n"
        )


def untrained(method: str) -> tuple[Recogniser, int]:
    """A recogniser with default sizes, and the length of its features. Weights don't affect the cost."""
    if method == "mvgsr":
        settings = MvgsrSettings()
        return MvgsrRecogniser(Mvgsr(settings, 3), ["00", "45", "90"]), settings.latent_size
    recogniser = GaitNetRecogniser(GaitNet(GaitNetSettings(), 1, 2))
    stream, frames = recogniser.stream(), np.zeros((20, 1, 64, 64), np.uint8)
    stream.push(frames, frames[:, 0])
    return recogniser, len(stream.feature())


def measure_all(method: str, subjects: int, views: int) -> tuple[float, float]:
    """CPU seconds for every metric from the features on, and the whole process's peak memory in GB."""
    recogniser, size = untrained(method)
    labels = product(range(subjects), ("00", "01"), range(views))
    walks = [Walk(f"{subject:05d}", condition, f"{view:03d}", 1) for subject, condition, view in labels]
    probes, gallery = torch.randn(2, subjects * views, size).mul_(size**-0.5)
    probe_set = ProbeSet(conditions=["00"], gallery_views="other" if views > 1 else "same")
    start = time.process_time()
    protocol = Protocol(name="bench", train=1, gallery=["01"], probes={"nm": probe_set})
    outcomes = Outcomes(Trials(protocol, walks, range(len(walks))), recogniser.device)
    match(recogniser, outcomes, probes, gallery)
    measure(outcomes, "nm")
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def report(capsys: pytest.CaptureFixture[str], method: str, subjects: int, views: int) -> float:
    # A spawned process would inherit this one's peak; one that a fork server starts doesn't.
    with ProcessPoolExecutor(1, get_context("forkserver")) as fresh:
        seconds, gigabytes = fresh.submit(measure_all, method, subjects, views).result()
    with capsys.disabled():
        walks = subjects * views
        print(f"\n{method}, {walks:,} × {walks:,} walks: {seconds:.1f} CPU s, peak {gigabytes:.2f} GB")
    return gigabytes


@pytest.mark.parametrize("method", ["gaitnet", "mvgsr"])
def test_matching_memory(method: str, capsys: pytest.CaptureFixture[str]) -> None:
    assert report(capsys, method, WALKS, 1) < 2


@pytest.mark.sweep
def test_matching_at_the_size_of_ou_mvlp(capsys: pytest.CaptureFixture[str]) -> None:
    assert report(capsys, "gaitnet", 5154, 14) < 5


def write_short_walks(folder: Path, subjects: int) -> None:
    """OU-MVLP's 28 walks for each subject, as pickles of 8 frames. Their content doesn't affect the cost."""
    random, views = np.random.default_rng(0), [*range(0, 91, 15), *range(180, 271, 15)]
    for subject, sequence, view in product(range(1, subjects + 1), ("00", "01"), views):
        masks = abs(np.arange(64) - 31.5) < random.integers(4, 16, (8, 64, 1))
        (walk := folder / f"{subject:05d}" / sequence / f"{view:03d}").mkdir(parents=True)
        (walk / f"{view:03d}.pkl").write_bytes(pickle.dumps(masks.astype(np.uint8) * 255))


@pytest.mark.sweep
def test_evaluation_of_100_000_walks(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    """It needs 9 GB of disk."""
    write_short_walks(tmp_path / "walks", 3572)
    prepare(tmp_path / "walks", store := tmp_path / "store")
    options = ["--protocol", "ou-mvlp", "--device", "cpu"]
    for method in ("gaitnet", "mvgsr"):
        # In a child too, since a later child would inherit this process's peak memory.
        scale.measure(COMMAND, "train", method, store, tmp_path / method, "--steps", 2, *options)
        seconds, memory = scale.measure(COMMAND, "evaluate", tmp_path / method, store, *options)
        with capsys.disabled():
            print(f"\nevaluate {method}: {seconds:.0f} CPU s, peak {memory:,.0f} MiB")
