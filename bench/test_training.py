"""Whole steps on random data, optimiser included, and whole runs of `gaitfast train` on real data."""

import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from bench.peers.styles import STYLES, fastest
from bench.peers.training import gaitnet_inference, gaitnet_training, mvgsr_training, recognise
from gaitfast.data import prepare
from gaitfast.models.gaitnet.network import GaitNet
from gaitfast.models.gaitnet.settings import GaitNetSettings
from gaitfast.models.mvgsr.network import Mvgsr
from gaitfast.models.mvgsr.settings import MvgsrSettings
from gaitfast.models.virtual import draw_physiques
from gaitfast.training.steps import Clips, Examples, gaitnet_step, make_optimizer, mvgsr_step

VIEWS = 11
IDENTITIES = 74


def test_mvgsr_iteration(race: Callable[..., None]) -> None:
    model = Mvgsr(MvgsrSettings.paper(), VIEWS)
    size = model.settings.batch_size
    batch = Examples(torch.arange(size), torch.rand(VIEWS, size, 1, 64, 64), torch.ones(VIEWS, size))
    chains = torch.randn(size, model.settings.latent_size)
    peers = {name: mvgsr_training(model, batch, chains, **style) for name, style in STYLES.items()}
    optimizer, steps = make_optimizer(model), itertools.count()
    race(
        lambda: mvgsr_step(model, optimizer, batch, chains, next(steps)), fastest(peers, steps=2), target=2.5
    )


def race_gaitnet_step(
    race: Callable[..., None], settings: GaitNetSettings, channels: int, target: float
) -> None:
    identities, size, length = (
        IDENTITIES + settings.virtual_subjects,
        settings.batch_size,
        settings.clip_frames,
    )
    model = GaitNet(settings, channels, identities)
    frames = torch.randint(256, (size, length, channels, 64, settings.columns), dtype=torch.uint8)
    labels = torch.randperm(identities)[: size // 2].repeat_interleave(2)
    times = (torch.randperm(length)[: settings.decoded_frames] for _ in range(2))
    batch = Clips(frames, labels, *times, draw_physiques(0, size, 0) if settings.virtual_subjects else None)
    peers = {name: gaitnet_training(model, batch, **style) for name, style in STYLES.items()}
    optimizer = make_optimizer(model)
    expected = gaitnet_step(model, optimizer, batch)
    for peer in peers.values():
        torch.testing.assert_close(
            peer(), expected, rtol=1e-3 if settings.precision == "float32" else 0.1, atol=0
        )
    race(lambda: gaitnet_step(model, optimizer, batch), fastest(peers), target=target)


@pytest.mark.parametrize(("precision", "target"), [("float32", 2), ("bfloat16", 1)])
def test_gaitnet_step(race: Callable[..., None], precision: str, target: float) -> None:
    race_gaitnet_step(race, replace(GaitNetSettings.paper(), precision=precision), 3, target)


def test_default_gaitnet_step(race: Callable[..., None]) -> None:
    race_gaitnet_step(race, GaitNetSettings(), 1, 2.5)


@pytest.mark.parametrize(("count", "length"), [(32, 20), (1, 70)])
def test_gaitnet_inference(race: Callable[..., None], count: int, length: int) -> None:
    model = GaitNet(GaitNetSettings.paper(), 3, IDENTITIES).eval()
    clips = torch.rand(count, length, 3, 64, model.settings.columns)
    peers = {name: gaitnet_inference(model, clips, **style) for name, style in STYLES.items()}
    for peer in peers.values():
        torch.testing.assert_close(peer(), recognise(model, clips), rtol=0, atol=1e-4)
    race(lambda: recognise(model, clips), peers, target=2)


@pytest.mark.skipif("GAITFAST_TEST_DATA" not in os.environ, reason="needs the real data")
@pytest.mark.parametrize("method", ["gaitnet", "mvgsr"])
def test_train_command(method: str, tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    """With every default, from Python's start to the saved run. Each side runs once, for some minutes."""
    prepare(Path(os.environ["GAITFAST_TEST_DATA"], "casia-a.tar.gz"), tmp_path / "data")

    def seconds(run: str, backend: str) -> float:
        command = [sys.executable, "-m", "gaitfast", "train", method, tmp_path / "data", tmp_path / run]
        start, environment = time.perf_counter(), os.environ | {"GAITFAST_BACKEND": backend}
        subprocess.run([*command, "--protocol", "casia-a", "--device", "cpu"], env=environment, check=True)
        return time.perf_counter() - start

    ours, plain = seconds("fused", ""), seconds("plain", "reference")
    with capsys.disabled():
        print(
            f"\ngaitfast train {method}: {plain / ours:.2f}×; gaitfast {ours:.0f} s, reference {plain:.0f} s"
        )
