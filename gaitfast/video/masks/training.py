"""Trains the segmenter on synthetic scenes: `python -m gaitfast.video.masks.training FILE.safetensors`."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from gaitfast.core.files import refuse_existing
from gaitfast.ops.norm import norm_activate
from gaitfast.synthetic.scenes import Example, Scenes, Verdict
from gaitfast.video.masks.segmenter import Outputs, Segmenter

STEPS = 22_000
BATCH = 32
FRESH = 8  # examples a step. Drawing one costs more than learning from it, so each is used four times.
POOL = 8000  # of the latest examples
LEARNING_RATE = 5e-3


class _Normalised(Segmenter):
    """With a batch norm after each convolution, which `folded` merges into it."""

    def __init__(self) -> None:
        super().__init__()
        self._norm_of = {conv: nn.BatchNorm2d(conv.out_channels) for conv in (*self.down, *self.up)}
        self.norms = nn.ModuleList(self._norm_of.values())

    def activate(self, conv: nn.Module, x: Tensor) -> Tensor:
        return norm_activate(x, self._norm_of[conv], 0.0)

    def folded(self) -> Segmenter:
        plain = Segmenter()
        plain.mask, plain.summary = self.eval().mask, self.summary
        conv: Any
        for ours, theirs in ((self.down, plain.down), (self.up, plain.up)):
            for index, conv in enumerate(ours):
                theirs[index] = fuse_conv_bn_eval(conv, self._norm_of[conv], conv.transposed)
        return plain


def train_segmenter(steps: int = STEPS, seed: int = 0) -> Segmenter:
    torch.manual_seed(seed)
    network = _Normalised()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.03, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, steps + 1, pct_start=0.03)
    batches, losses = _batches(np.random.default_rng(seed), stock=max(50, steps // 2)), []
    for step in range(1, steps + 1):
        frames, backgrounds, *truth = next(batches)
        parts = _losses(network(frames, backgrounds), *truth)
        optimizer.zero_grad()
        (parts @ torch.tensor([1, 0.08, 0.25])).backward()
        optimizer.step()
        schedule.step()
        losses.append(parts.tolist())
        if step % 500 == 0:
            mask, verdict, place = np.mean(losses[-500:], 0)
            print(f"step {step:,}: mask {mask:.4f}, verdict {verdict:.3f}, place {place:.4f}", flush=True)
    return network.folded()


def _losses(outputs: Outputs, masks: Tensor, verdicts: Tensor, places: Tensor) -> Tensor:
    """Only the masks of whole people become crops, so those count most."""
    errors = functional.binary_cross_entropy_with_logits(outputs.masks, masks, reduction="none")
    offsets = functional.smooth_l1_loss(outputs.places, places.float(), reduction="none", beta=0.02)
    return torch.stack(
        [
            (errors.mean((1, 2)) * torch.where(verdicts == Verdict.WHOLE, 1.5, 0.3)).mean(),
            functional.cross_entropy(outputs.verdicts, verdicts),
            (offsets.mean(1) * (verdicts != Verdict.NOBODY)).mean(),
        ]
    )


def _batches(rng: np.random.Generator, stock: int) -> Iterator[list[Tensor]]:
    scenes = Scenes(rng, stock)
    pool = [scenes.example() for _ in range(BATCH)]
    while True:
        pool = [*pool[FRESH - POOL :], *(scenes.example() for _ in range(FRESH))]
        chosen: list[Example] = [pool[index] for index in rng.integers(len(pool), size=BATCH)]
        frames, backgrounds, masks, verdicts, places = map(np.array, zip(*chosen, strict=True))
        batch = [torch.from_numpy(column) for column in (frames, backgrounds, masks, verdicts, places)]
        if rng.random() < 0.5:
            batch[:3] = (pictures.flip(2) for pictures in batch[:3])
            places[:, 0] *= -1
        yield batch


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train the segmenter on synthetic scenes.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    refuse_existing(arguments.file)
    trained = train_segmenter(arguments.steps, arguments.seed)
    save_file({name: tensor.half() for name, tensor in trained.state_dict().items()}, arguments.file)
