"""Runs every GPU kernel, with both sizes of tile and with ragged edges, for compute-sanitizer to watch."""

import torch
from torch import nn

from gaitfast import ops
from tests.ops.problems import batch_norm, chains, clips, generator


def run_langevin():
    paper = [generator([100, 512, 256, 128, 64, 1])]
    odd = [generator([7, 70, 9, 3], lambda width: [nn.ReLU(), batch_norm(width)]) for _ in range(2)]
    for generators, mask in ((paper, None), (odd, torch.ones(1, device="cuda"))):
        for count in (1, 49):
            yield ops.langevin(*chains(generators, count, "cuda"), steps=1, mask=mask)


def run_lstm():
    for sizes in ((32, 3, 32, 256, 3, 74), (97, 3, 5, 67, 2, 131)):
        features, lstm, classifier, labels = clips(*sizes, "cuda")
        lengths = torch.randint(1, 4, labels.shape)
        loss = ops.lstm_identity_loss(features, lstm, classifier, labels, lengths=lengths)
        yield from torch.autograd.grad(
            loss + ops.lstm_gait_feature(features, lstm).sum(), [features, lstm.weight_hh_l0]
        )


def run_crop():
    boxes = torch.tensor([[-30.0, -9, 20, 70], [60, 5, 140, 400], [10, 10, 14, 18], [-1e4, -1e4, 1e4, 1e4]])
    for channels, dtype in ((1, torch.uint8), (3, torch.float32), (5, torch.bool)):
        frames = torch.randint(256, (4, 301, 97, channels), dtype=torch.uint8, device="cuda")
        yield ops.soft_mask_crop(frames, torch.rand(4, 301, 97, device="cuda").to(dtype), boxes)


if __name__ == "__main__":
    for half in (False, True):
        with torch.autocast("cuda", torch.float16, enabled=half):
            assert all(
                result.isfinite().all() for run in (run_langevin, run_lstm, run_crop) for result in run()
            )
    print("ran every kernel")
