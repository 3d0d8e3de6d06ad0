"""Trains a network in the style of GaitBase (Fan et al., CVPR 2023) on a store, and evaluates it.

python examples/gaitbase.py stores/casia-b casia-b out
torchrun --nproc-per-node 4 examples/gaitbase.py stores/casia-b casia-b out
"""

import argparse
import os
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from torch.utils.data import DataLoader

from gaitfast import Store, ops
from gaitfast.data import ClipDataset, SubjectSampler, collate_clips
from gaitfast.evaluation import evaluate, load_protocol, write_report

PARTS = 16


def convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            convolution(inputs, outputs, 3, stride), nn.ReLU(), convolution(outputs, outputs)
        )
        self.shortcut = nn.Identity() if inputs == outputs else convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu()


class Network(nn.Module):
    def __init__(self, channels: int, subjects: int, w: int) -> None:
        super().__init__()
        blocks = Block(w, w, 1), Block(w, 2 * w, 2), Block(2 * w, 4 * w, 2), Block(4 * w, 8 * w, 1)
        self.backbone = nn.Sequential(convolution(channels, w), nn.ReLU(), *blocks)
        self.heads = nn.Parameter(torch.randn(PARTS, 8 * w, 4 * w) / (8 * w) ** 0.5)
        self.neck = nn.BatchNorm1d(4 * w * PARTS)
        self.centres = nn.Parameter(torch.randn(subjects, 4 * w, PARTS) / (4 * w) ** 0.5)

    def forward(self, clips: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """From clips [N, T, C, 64, 64] to embeddings [N, D, parts] and logits [N, subjects, parts]."""
        maps = self.backbone(clips[..., 10:-10].flatten(0, 1)).unflatten(0, clips.shape[:2])
        strips = ops.pool_strips(maps.transpose(1, 2), PARTS, lengths=lengths)
        embeddings = torch.einsum("ncp,pcd->ndp", strips, self.heads)
        directions = normalize(self.neck(embeddings.flatten(1)).view_as(embeddings))
        return embeddings, 16 * torch.einsum("ndp,sdp->nsp", directions, normalize(self.centres))


def triplet_loss(embeddings: Tensor, labels: Tensor, margin: float = 0.2) -> Tensor:
    """In each part, the mean over all the triplets that are within the margin."""
    parts, same = embeddings.permute(2, 0, 1), labels[:, None] == labels
    distances = torch.cdist(parts, parts)
    anchors, positives = same.nonzero(as_tuple=True)
    losses = (distances[:, anchors, positives, None] - distances[:, anchors] + margin).relu() * ~same[anchors]
    return (losses.sum((1, 2)) / losses.count_nonzero((1, 2)).clamp(min=1)).mean()


def main(args: argparse.Namespace) -> None:
    if (device := torch.device("cuda" if torch.cuda.is_available() else "cpu")).type == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if is_shared := "RANK" in os.environ:
        torch.distributed.init_process_group()
    torch.manual_seed(rank := int(os.environ.get("RANK", 0)))
    store = Store(args.store)
    if rank == 0:
        args.out.mkdir(parents=True)
    training, _ = load_protocol(args.protocol, store).split(store.walks)
    dataset = ClipDataset(store, training, frames=args.frames)
    sampler = SubjectSampler(dataset.labels, args.subjects, args.walks, batches=args.steps)
    loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=collate_clips)
    network = Network(store.channels, len(dataset.subjects), args.width).to(device)
    replica = nn.parallel.DistributedDataParallel(network) if is_shared else network
    optimizer = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    for step, batch in enumerate(loader):
        clips, lengths, labels = (tensor.to(device) for tensor in batch)
        embeddings, logits = replica(clips / 255, lengths)
        identity = cross_entropy(logits, labels[:, None].expand(-1, PARTS), label_smoothing=0.1)
        optimizer.zero_grad()
        (loss := identity + triplet_loss(embeddings, labels)).backward()
        optimizer.step()
        schedule.step()
        if rank == 0 and step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    def gaitbase(walk: Tensor) -> Tensor:
        return network(walk[None])[0][0]

    network.eval()
    for buffer in network.buffers() if is_shared else ():  # each rank's batch norm saw its own clips last
        torch.distributed.broadcast(buffer, 0)
    if rank == 0:
        torch.save(network.state_dict(), args.out / "weights.pt")
    result = evaluate(gaitbase, store, protocol=args.protocol, metric="euclidean", device=device)
    if rank == 0:
        print(result.rank1, write_report(result, args.out / "report.html"))
    if is_shared:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("store")
    parser.add_argument("protocol")
    parser.add_argument("out", type=Path, help="a new folder for the weights and the report")
    for name, default in {"steps": 60_000, "subjects": 8, "walks": 16, "frames": 30, "width": 64}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=name)
    main(parser.parse_args())
