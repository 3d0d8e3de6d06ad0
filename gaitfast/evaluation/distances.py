"""Compares embeddings that come without a model: by cosine or Euclidean distance, averaged over parts."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from gaitfast.errors import GaitfastError
from gaitfast.ops.cpu import memory
from gaitfast.ops.matmul import matmul

Metric = Literal["cosine", "euclidean"]

ROWS_AT_ONCE = 32  # turned around within the cache
TILE = (512, 1536)  # probes and gallery walks whose distances stay in the cache while the parts add up
SAMPLES = 255
LEAST_RADIUS = 1e-30  # below it, most embeddings are the same
USUAL_RADIUS = 2.0**-4  # so that distances of up to 32 radii fit between the similarities 1 and -1


def check_metric(metric: str | None) -> None:
    if metric not in (None, *get_args(Metric)):
        raise GaitfastError(f"The metric must be {' or '.join(get_args(Metric))}, not '{metric}'.")


class PartDistance:
    """Scores some rows of the embeddings [N, D, parts]. A walk's feature is its place among those rows."""

    def __init__(
        self, embeddings: np.ndarray, rows: Sequence[int], metric: Metric, device: torch.device
    ) -> None:
        self.embeddings, self.rows, self.metric, self.device = embeddings, np.array(rows), metric, device
        self._kept = torch.empty(0, dtype=torch.int64), torch.empty(0)  # the last gallery, and its factors
        if metric == "euclidean":  # distances come from products, which cancel far from the origin
            sample = self._read(torch.arange(0, len(rows), len(rows) // SAMPLES + 1)).double()
            centre = sample.median(0).values
            radius = float((sample - centre).norm(dim=1).mean(1).median())
            reach = (radius if radius > LEAST_RADIUS else 1.0) * embeddings.shape[2]
            self.centre, self.scale = centre.float(), 2.0 ** round(np.log2(USUAL_RADIUS / reach))

    def scores(
        self, probes: Tensor, gallery: Tensor, sizes: Sequence[int], met: np.ndarray | None = None
    ) -> dict[str, Tensor]:
        """[P, G]: the mean cosine, or a multiple of minus the mean distance.

        It is 0 where `met`, bool [P, galleries], says that a probe doesn't meet a gallery.
        """
        met = np.ones((len(probes), len(sizes)), bool) if met is None else met
        height, width = TILE if self.device.type == "cpu" else (len(probes), len(gallery))
        if not torch.equal(self._kept[0], gallery := gallery.cpu()):
            self._kept = gallery, self._factors(gallery, is_gallery=True)
        total = self._empty(len(probes), len(gallery)).zero_()
        with torch.autocast(self.device.type, enabled=False):
            for rows in _runs(met, height):
                ours, wanted = (
                    self._factors(probes[rows].cpu(), is_gallery=False),
                    met[rows.start].repeat(sizes),
                )
                for columns in _runs(wanted[:, None], width):
                    if wanted[columns.start]:
                        total[rows, columns] = self._score_tile(ours, self._kept[1][:, columns])
        return {self.metric: total}

    def as_similarity(self, scores: Tensor) -> Tensor:
        return scores if self.metric == "cosine" else torch.add(scores, 1, out=self._empty(*scores.shape))

    def _score_tile(self, ours: Tensor, theirs: Tensor) -> Tensor:
        products = (matmul(x, y.T) if x.is_cpu else x @ y.T for x, y in zip(ours, theirs, strict=True))
        if self.metric == "cosine":
            return next(products)
        total = next(products).clamp_(min=0).sqrt_()
        for squares in products:
            total += squares.clamp_(min=0).sqrt_()
        return total.neg_()

    def _factors(self, walks: Tensor, is_gallery: bool) -> Tensor:
        """[1 or parts, walks, depth]: rows whose products are the mean cosines, or squared distances.

        Such a square is (x, |x|², 1) · (-2y, 1, |y|²), for one part of a probe and of a gallery walk.
        """
        _, size, parts = self.embeddings.shape
        shape = (1, len(walks), size * parts) if self.metric == "cosine" else (parts, len(walks), size + 2)
        factors = self._empty(*shape)
        step = ROWS_AT_ONCE if factors.is_cpu else TILE[0]
        for some, out in zip(walks.split(step), factors.split(step, 1), strict=True):
            block = self._read(some)
            if self.metric == "cosine":
                weights = block.square().sum(1, keepdim=True).mul_(parts).clamp_(min=1e-36).rsqrt_()
                torch.mul(block, weights, out=out.view_as(block))
                continue
            squares = block.sub_(self.centre).mul_(self.scale).square().sum(1).T
            out[..., :size] = (block.mul_(-2) if is_gallery else block).permute(2, 0, 1)
            out[..., size + is_gallery], out[..., size + 1 - is_gallery] = squares, 1
        return factors

    def _empty(self, *shape: int) -> Tensor:
        if self.device.type == "cpu":
            return memory.empty(shape)
        return torch.empty(shape, dtype=torch.float32, device=self.device)

    def _read(self, walks: Tensor) -> Tensor:
        rows = self.embeddings[self.rows[walks.numpy()]]
        return torch.from_numpy(np.ascontiguousarray(rows, np.float32)).to(self.device)


def _runs(rows: np.ndarray, longest: int) -> Iterator[slice]:
    """Runs of equal rows, each cut evenly into pieces of at most this length."""
    changes = np.flatnonzero((rows[1:] != rows[:-1]).any(1)) + 1
    for start, stop in pairwise([0, *changes.tolist(), len(rows)]):
        cuts = np.linspace(start, stop, math.ceil((stop - start) / longest) + 1).round().astype(int)
        yield from starmap(slice, pairwise(cuts.tolist()))
