"""Runs every GPU kernel, with every candidate tile and with ragged edges, for compute-sanitizer to watch."""

import torch
from torch import nn

from gaitfast import ops
from gaitfast.kernels import tiles
from gaitfast.ops.verdicts import verdicts
from tests.ops.problems import batch_norm, chains, clips, generator


def run_langevin():
    paper = [generator([100, 512, 256, 128, 64, 1])]
    odd = [generator([7, 70, 9, 3], lambda width: [nn.ReLU(), batch_norm(width)]) for _ in range(2)]
    for generators, mask in ((paper * 2, None), (odd, torch.ones(1, device="cuda"))):
        for count in (1, 25):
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
    chosen = verdicts(torch.device("cuda", 0)).tiles
    for half in (False, True):
        for rank in range(3):
            with ops.use_backend("triton"), torch.autocast("cuda", torch.float16, enabled=half):
                results = (result for run in (run_langevin, run_lstm, run_crop) for result in run())
                assert all(result.isfinite().all() for result in results)
            chosen.update({layer: names[(rank + 1) % len(names)] for layer, names in tiles.offered.items()})
            ops.release_memory()
    print("ran every kernel")
