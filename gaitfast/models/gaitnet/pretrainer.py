"""Trains GaitNet on synthetic people, who are new in every step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaitfast.core import distributed
from gaitfast.errors import GaitfastError
from gaitfast.models.gaitnet.network import GaitNet, central_columns
from gaitfast.models.gaitnet.trainer import PairTrainer
from gaitfast.models.virtual import draw_physiques, draw_widths, reshape_bodies
from gaitfast.synthetic.silhouettes import render_silhouettes

WHITENING_SUBJECTS, WALKS_A_SUBJECT, FRAMES_A_WALK = 256, 6, 24
NEW_CLOTHES = 0.35  # the share of those walks in other clothes, which is higher than in training
FLOOR = 0.0015  # so many people show the weaker directions reliably too


class GaitNetPretrainer(PairTrainer):
    def __init__(self, model: GaitNet) -> None:
        if model.settings.identity_loss != "metric":
            raise GaitfastError("Pretraining sees nobody twice, so it needs identity_loss=metric.")
        super().__init__(model)

    def batch(self, step: int) -> Sequence[Tensor]:
        settings, random = self.model.settings, self.random(step)
        pairs = settings.batch_size // 2
        clips = self._render(random, pairs, 2, settings.clip_frames, settings.frame_step)
        own = distributed.share(settings.batch_size)
        labels = np.arange(pairs).repeat(2)[own]
        return self._assemble(clips[own], labels, draw_physiques(len(labels), 0, 0), random)

    @torch.no_grad()
    def fit(self, done: int) -> None:
        """Fits the whitening on whole walks of people whom training hasn't seen."""
        random, model = self.random(done), self.model.eval()
        device, parts = next(model.parameters()).device, []
        for _ in range(WHITENING_SUBJECTS):
            pixels = self._render(random, 1, WALKS_A_SUBJECT, FRAMES_A_WALK, 1, NEW_CLOTHES)
            walks = torch.from_numpy(pixels) / 255
            widths = model.settings.width_jitter * draw_widths(len(walks), int(random.integers(2**63)))
            walks = reshape_bodies(walks.flatten(1, 2), widths).view_as(walks)
            parts.append(model.describe_parts(walks.to(device)))
        labels = torch.arange(WHITENING_SUBJECTS).repeat_interleave(WALKS_A_SUBJECT)
        self._whiten({name: torch.cat([each[name] for each in parts]) for name in model.parts}, labels, FLOOR)

    def _render(self, random: np.random.Generator, *arguments: Any) -> np.ndarray:
        walks = central_columns(render_silhouettes(random, *arguments), self.model.settings.columns)
        return np.concatenate(list(walks))[:, :, None]
