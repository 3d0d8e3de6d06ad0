"""A small U-Net that cuts one person out of a window, given the frame and its background."""

from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from gaitfast import ops
from gaitfast.synthetic.scenes import Verdict

WEIGHTS = Path(__file__).with_name("segmenter-1.safetensors")
_WIDTHS = (16, 32, 48, 64, 96)
_LEVELS = np.arange(256, dtype=np.float32) / 128 - 1
_DAMPING = (np.arange(256, dtype=np.float32) + 25) / 2  # faint changes count nearly as much as stark ones


class Outputs(NamedTuple):
    masks: Tensor  # logits [N, 96, 64]
    verdicts: Tensor  # logits [N, 4]
    places: Tensor  # [N, 3], as in `Example`


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(nn.Conv2d(a, b, 4, 2, 1) for a, b in pairwise((6, *_WIDTHS)))
        self.up = nn.ModuleList(nn.ConvTranspose2d(a, b, 4, 2, 1) for a, b in pairwise(_WIDTHS[::-1]))
        self.mask = nn.ConvTranspose2d(_WIDTHS[0], 1, 4, 2, 1)
        self.summary = nn.Sequential(
            nn.Linear(6 * _WIDTHS[-1], 64), nn.ReLU(), nn.Linear(64, len(Verdict) + 3)
        )

    def forward(self, frames: Tensor, backgrounds: Tensor) -> Outputs:
        """Both are uint8 `[N, 96, 64, 3]`, on the CPU."""
        now, before = (pictures.flatten(0, 1).numpy() for pictures in (frames, backgrounds))
        change = cv2.subtract(now, before, dtype=cv2.CV_32F) / cv2.LUT(cv2.absdiff(now, before), _DAMPING)
        channels = torch.from_numpy(cv2.merge([cv2.LUT(now, _LEVELS), change]))
        x = channels.unflatten(0, frames.shape[:2]).permute(0, 3, 1, 2)
        skips = []
        conv: Any
        for conv in self.down:
            skips.append(x := self.activate(conv, ops.conv_down(x, conv.weight, conv.bias)))
        summary = self.summary(skips.pop().flatten(1))
        for conv in self.up:
            x = self.activate(conv, ops.conv_up(x, conv.weight, conv.bias)) + skips.pop()
        masks = ops.conv_up(x, self.mask.weight, self.mask.bias)
        return Outputs(masks[:, 0], *summary.split([len(Verdict), 3], 1))

    def activate(self, conv: nn.Module, x: Tensor) -> Tensor:
        return x.relu_()


@cache
def bundled_segmenter() -> Segmenter:
    with torch.device("meta"):
        network = Segmenter()
    network.load_state_dict({name: half.float() for name, half in load_file(WEIGHTS).items()}, assign=True)
    return network.eval()
