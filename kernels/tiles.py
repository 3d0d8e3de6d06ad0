"""Tile sizes. They follow from the shapes by rule, so nothing is timed or tuned at run time."""

import math
from typing import Any, NamedTuple

import triton

IMAGE_COUNTS = (1, 2**20)  # one from each range of views × chains that has its own tiles
_MANY_IMAGES = 48
CLIP_COUNTS = (1, 2**20)  # the same for the LSTM's batch
_MANY_CLIPS = 96


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    registers: int | None = None  # a cap, so that two programs fit one multiprocessor

    def programs(self, rows: int, columns: int) -> int:
        return triton.cdiv(rows, self.rows) * triton.cdiv(columns, self.columns)

    def constants(self) -> dict[str, Any]:
        blocks = {"BLOCK_M": self.rows, "BLOCK_N": self.columns, "BLOCK_K": self.depth}
        return {**blocks, "num_warps": self.warps, "num_stages": self.stages, "maxnreg": self.registers}

    def dividing(self, columns: int, depth: int) -> "Tile":
        return self._replace(
            columns=max(16, math.gcd(self.columns, columns)), depth=math.gcd(self.depth, depth)
        )

    def in_mode(self, mode: str) -> "Tile":
        """Depths are given for 2-byte operands; wider ones take the same shared memory."""
        return self if mode in ("fp16", "bf16") else self._replace(depth=max(16, self.depth // 2))


class LayerShape(NamedTuple):
    images: int
    side: int  # of the input
    inputs: int
    outputs: int
    is_last: bool
    mode: str

    def constants(self) -> dict[str, Any]:
        return {"SIDE": self.side, "CIN": self.inputs, "COUT": self.outputs, "DOT": self.mode}


def up(shape: LayerShape) -> tuple[Tile, bool]:
    """The tile, and whether the phases share their cells."""
    is_many = shape.images >= _MANY_IMAGES
    is_shared = shape.side == 1 or shape.is_last or (is_many and shape.outputs % 128 != 0)
    if shape.side == 1:
        tile = Tile(32, 128, 64, 4, 3)
    elif shape.is_last:
        tile = Tile(128, 16, 64, 4, 3)
    else:
        tile = Tile(128, 128, 64, 8, 3, 128) if is_many else Tile(16, 32, 128, 4, 4)
    columns = shape.outputs * ((16 if shape.side == 1 else 4) if is_shared else 1)
    return tile.in_mode(shape.mode).dividing(columns, shape.inputs), is_shared


def down(shape: LayerShape) -> tuple[Tile, int]:
    """The tile, and the number of parts that the depth is split into."""
    if shape.side == 1:
        tile = Tile(32, 64, 128, 4, 4)
    elif shape.is_last:
        tile = Tile(128, 64, 32, 4, 1)
    else:
        tile = Tile(128, 128, 64, 8, 3, 128) if shape.images >= _MANY_IMAGES else Tile(16, 32, 128, 4, 4)
    depth = 16 if shape.is_last else shape.outputs
    parts = 16 if shape.side == 1 and not shape.is_last else 1
    return tile.in_mode(shape.mode).dividing(shape.inputs, depth), parts


def lstm_forward(clips: int, mode: str) -> Tile:
    """Columns are the four gates of a quarter as many units."""
    return (Tile(64, 64, 64, 4, 4) if clips >= _MANY_CLIPS else Tile(32, 32, 128, 4, 5)).in_mode(mode)


def lstm_backward(clips: int, mode: str) -> Tile:
    """Each warp sums over one gate."""
    return (Tile(32, 16, 64, 4, 3) if clips >= _MANY_CLIPS else Tile(16, 16, 64, 4, 5)).in_mode(mode)


def matmul(mode: str) -> Tile:
    return Tile(64, 64, 64, 4, 3).in_mode(mode)
