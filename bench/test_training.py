"""Whole steps at the papers' sizes, optimiser included, on random data."""

import itertools
from collections.abc import Callable
from dataclasses import replace

import pytest
import torch

from bench.peers.styles import STYLES, fastest
from bench.peers.training import gaitnet_inference, gaitnet_training, mvgsr_training, recognise
from gaitfast.models.gaitnet.network import GaitNet
from gaitfast.models.gaitnet.settings import GaitNetSettings
from gaitfast.models.mvgsr.network import Mvgsr
from gaitfast.models.mvgsr.settings import MvgsrSettings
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


@pytest.mark.parametrize(("precision", "target"), [("float32", 2), ("bfloat16", 1)])
def test_gaitnet_step(race: Callable[..., None], precision: str, target: float) -> None:
    settings = replace(GaitNetSettings.paper(), precision=precision)
    model, size, length = GaitNet(settings, 3, IDENTITIES), settings.batch_size, settings.clip_frames
    frames = torch.randint(256, (size, length, 3, 64, settings.columns), dtype=torch.uint8)
    batch = Clips(frames, torch.randint(IDENTITIES, [size]), torch.randperm(length), torch.randperm(length))
    peers = {name: gaitnet_training(model, batch, **style) for name, style in STYLES.items()}
    optimizer = make_optimizer(model)
    race(lambda: gaitnet_step(model, optimizer, batch), fastest(peers), target=target)


@pytest.mark.parametrize(("count", "length"), [(32, 20), (1, 70)])
def test_gaitnet_inference(race: Callable[..., None], count: int, length: int) -> None:
    model = GaitNet(GaitNetSettings.paper(), 3, IDENTITIES).eval()
    clips = torch.rand(count, length, 3, 64, model.settings.columns)
    peers = {name: gaitnet_inference(model, clips, **style) for name, style in STYLES.items()}
    for peer in peers.values():
        torch.testing.assert_close(peer(), recognise(model, clips), rtol=0, atol=1e-4)
    race(lambda: recognise(model, clips), peers, target=2)
