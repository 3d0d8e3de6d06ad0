"""The candidate tiles of each kind of layer. The first is used until a trial has chosen one."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import triton

_MANY_IMAGES = 48  # views × chains
_MANY_CLIPS = 96

offered: dict[str, list[str]] = {}  # the candidates of every layer met so far, for a trial to choose from


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    registers: int | None = None  # a cap, so that two programs fit one multiprocessor
    shares_cells: bool = False  # conv.py's SHARED

    def __str__(self) -> str:
        name = f"{self.rows}x{self.columns}x{self.depth}, {self.warps} warps, {self.stages} stages"
        return f"{name}, shared cells" if self.shares_cells else name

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

    def __str__(self) -> str:
        kind = "last layer" if self.is_last else "layer"
        return (
            f"{kind} {self.inputs} to {self.outputs} at side {self.side}, {self.images} images, {self.mode}"
        )

    def constants(self) -> dict[str, Any]:
        return {"SIDE": self.side, "CIN": self.inputs, "COUT": self.outputs, "DOT": self.mode}


def _choose(layer: str, candidates: list[Tile], chosen: Mapping[str, str]) -> Tile:
    named = {str(tile): tile for tile in candidates}
    offered[layer] = list(named)
    return named.get(chosen.get(layer, ""), candidates[0])


def _hidden_tiles(images: int) -> list[Tile]:
    large, middle, small = Tile(128, 128, 64, 8, 3, 128), Tile(64, 64, 64, 4, 3), Tile(16, 32, 128, 4, 4)
    return [large, middle, small] if images >= _MANY_IMAGES else [small, middle]


def up(shape: LayerShape, chosen: Mapping[str, str]) -> Tile:
    def fit(tile: Tile) -> Tile:
        is_shared = shape.side == 1 or shape.is_last or (tile.columns == 128 and shape.outputs % 128 != 0)
        columns = shape.outputs * ((16 if shape.side == 1 else 4) if is_shared else 1)
        return tile.in_mode(shape.mode).dividing(columns, shape.inputs)._replace(shares_cells=is_shared)

    if shape.side == 1:
        candidates = [Tile(32, 128, 64, 4, 3)]
    elif shape.is_last:
        candidates = [Tile(128, 16, 64, 4, 3), Tile(64, 16, 64, 4, 2)]
    else:
        candidates = _hidden_tiles(shape.images)
    return _choose(f"up {shape}", [fit(tile) for tile in candidates], chosen)


def down(shape: LayerShape, chosen: Mapping[str, str]) -> Tile:
    if shape.side == 1:
        candidates = [Tile(32, 64, 128, 4, 4)]
    elif shape.is_last:
        candidates = [Tile(128, 64, 32, 4, 1), Tile(64, 64, 32, 4, 1)]
    else:
        candidates = _hidden_tiles(shape.images)
    depth = 16 if shape.is_last else shape.outputs
    fitted = [tile.in_mode(shape.mode).dividing(shape.inputs, depth) for tile in candidates]
    return _choose(f"down {shape}", fitted, chosen)


def lstm(
    is_backward: bool, clips: int, hidden: int, layers: int, mode: str, chosen: Mapping[str, str]
) -> Tile:
    if is_backward:  # each warp sums over one gate
        small, large = Tile(16, 16, 64, 4, 5), Tile(32, 16, 64, 4, 3)
    else:  # columns are the four gates of a quarter as many units
        small, large = Tile(32, 32, 128, 4, 5), Tile(64, 64, 64, 4, 4)
    candidates = [large, small] if clips >= _MANY_CLIPS else [small, large]
    layer = (
        f"lstm {'backward' if is_backward else 'forward'} {layers} layers of {hidden}, {clips} clips, {mode}"
    )
    return _choose(layer, [tile.in_mode(mode) for tile in candidates], chosen)


def matmul(mode: str) -> Tile:
    return Tile(64, 64, 64, 4, 3).in_mode(mode)
