"""Langevin chains on a GPU: a step is one launch for each layer and direction, and one for the update."""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gaitfast.ops import torch_private
from gaitfast.ops.generator import Generator
from gaitfast.ops.langevin import Chains
from gaitfast.ops.verdicts import typical_batch

from . import conv, fallback, tiles
from .graphs import Replay, Workspace, workspace
from .launch import Launch, Step, await_previous
from .matmul import dot_mode, storage_dtype

_GAIN = 16.0  # lifts gradients clear of float16's underflow; 1/σ² comes last, so that no σ overflows them
_BLOCK_ACTIVATIONS = 2**27  # more chains than fill this many activations run in several blocks
_COMPONENTS = 16  # of z, for each program of the update


@triton.jit
def _normal(seed: tl.tensor, chain: tl.tensor, step: tl.tensor, component: tl.tensor) -> tl.tensor:
    """The noise of gaitfast.ops.reference.langevin."""
    zero = tl.zeros(component.shape, tl.uint32)
    first, second, _, _ = tl.philox(
        seed,
        (component + (step >> 32 << 16)).to(tl.uint32),
        zero + step.to(tl.uint32),
        zero + chain.to(tl.uint32),
        zero + (chain >> 32).to(tl.uint32),
    )
    radius = ((first >> 9).to(tl.float32) + 0.5) / 8388608
    angle = ((second >> 9).to(tl.float32) + 0.5) / 8388608
    return tl.sqrt(-2 * tl.log(radius)) * tl.cos(6.283185307179586 * angle)


@triton.jit(do_not_specialize=["parts"])
def update_kernel(
    z: tl.tensor,  # [B, WIDTH], zero past LATENT
    gradients: tl.tensor,  # [parts, B, WIDTH]
    rates: tl.tensor,  # of the likelihood's gradient, the prior's and the noise
    seed: tl.tensor,
    chain_ids: tl.tensor,
    step_numbers: tl.tensor,  # one for each program, which counts it up
    parts: tl.tensor,
    LATENT: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """MvGSR eq. 5."""
    await_previous(OVERLAP)
    chain = tl.program_id(0).to(tl.int64)
    component = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    sums = tl.zeros((BLOCK_PARTS, BLOCK), tl.float32)
    for start in range(0, parts, BLOCK_PARTS):
        part = start + tl.arange(0, BLOCK_PARTS)[:, None].to(tl.int64)
        sums += tl.load(
            gradients + (part * tl.num_programs(0) + chain) * WIDTH + component, part < parts, 0.0
        )
    step_numbers += chain * tl.num_programs(1) + tl.program_id(1)
    step = tl.load(step_numbers)
    state = tl.load(z + chain * WIDTH + component)
    state -= tl.load(rates) * tl.sum(sums, 0) + tl.load(rates + 1) * state
    state += tl.load(rates + 2) * _normal(tl.load(seed), tl.load(chain_ids + chain), step, component)
    tl.debug_barrier()  # every warp has read what one of them now overwrites
    tl.store(z + chain * WIDTH + component, state, component < LATENT)
    tl.store(step_numbers, step + 1)


class ChainModel(NamedTuple):
    """What a workspace is built for, apart from the exact number of chains."""

    widths: tuple[tuple[int, ...], ...]  # [view][layer + 1], from the latent to the image
    slopes: tuple[tuple[float, ...], ...]  # [view][layer]
    has_vector: tuple[bool, ...]  # [view, layer, scale | shift | post scale | post shift], flat
    squashes: tuple[int, ...]
    is_masked: bool
    mode: str
    typical_batch: int

    def padded_widths(self) -> list[int]:
        """All views share one launch, so the narrower ones get channels of zeros."""
        *hidden, channels = (max(widths) for widths in zip(*self.widths, strict=True))
        return [16 if width <= 16 else 32 * triton.cdiv(width, 32) for width in hidden] + [channels]


class _LayerBuffers(NamedTuple):
    side: int  # of the input
    weights: Tensor
    vectors: Tensor
    up: Tensor
    down: Tensor
    outputs: Tensor  # the activations, and on the way back their gradients
    gates: Tensor | None
    has_post: bool


def _fill_rows(buffer: Tensor, values: tuple[float, ...]) -> None:
    """Without a copy from the host, which a caller's graph capture would refuse."""
    buffer.fill_(values[0])
    for row, value in enumerate(values):
        if value != values[0]:
            buffer[row].fill_(value)


class ChainWorkspace(Workspace):
    def __init__(self, device: torch.device, model: ChainModel, batch: int) -> None:
        super().__init__(device)
        self.model, self.batch, self.views = model, batch, len(model.widths)
        widths = model.padded_widths()
        self.layers = [self._layer(index, widths) for index in range(len(widths) - 1)]
        side = 2 << len(self.layers)
        self.targets = self.empty(self.views, batch, widths[-1], side, side)
        self.mask = self.empty(*self.targets.shape) if model.is_masked else None
        self.z = self.empty(batch, widths[0]).zero_()
        self.z_gradients = self.empty(16 * self.views, batch, widths[0])
        self.rates = self.empty(3)
        self.seed = self.empty(dtype=torch.int64)
        self.chain_ids = self.empty(batch, dtype=torch.int64)
        self.step_numbers = self.empty(batch, widths[0] // _COMPONENTS, dtype=torch.int64)
        self.squashes = self.empty(self.views, dtype=torch.int32)
        _fill_rows(self.squashes, model.squashes)
        self.slots = self._slots()
        self.pack = Replay([self._pack(layer) for layer in self.layers])
        self.step = Replay(self._step())

    def _layer(self, index: int, widths: list[int]) -> _LayerBuffers:
        model, depth, dtype = self.model, len(widths) - 1, storage_dtype(self.model.mode)
        inputs, outputs = widths[index : index + 2]
        vectors = self.empty(5, self.views, outputs).zero_()
        vectors[0:4:2].fill_(1)
        _fill_rows(vectors[4], tuple(slopes[index] for slopes in model.slopes))
        shape = (self.views, self.batch, 4 << index, 4 << index, outputs)
        return _LayerBuffers(
            side=2 << index if index else 1,
            weights=self.empty(self.views, inputs, outputs, 4, 4).zero_(),
            vectors=vectors,
            up=self.empty(self.views, 16 * inputs * outputs, dtype=dtype),
            down=self.empty(self.views, 16 * inputs * outputs, dtype=dtype),
            outputs=self.empty(*shape, dtype=dtype),
            gates=self.empty(*shape, dtype=torch.int8) if index < depth - 1 else None,
            has_post=any(model.has_vector[4 * index + 2 :: 4 * depth]),
        )

    def _slots(self) -> list[Tensor]:
        """Where each of the generators' tensors goes, in the order of `load`."""
        slots, has_vector = [], iter(self.model.has_vector)
        for view, widths in enumerate(self.model.widths):
            for layer, inputs, outputs in zip(self.layers, widths, widths[1:], strict=False):
                slots.append(layer.weights[view, :inputs, :outputs])
                slots += [layer.vectors[kind, view, :outputs] for kind in range(4) if next(has_vector)]
        return slots

    def _pack(self, layer: _LayerBuffers) -> Launch:
        _, inputs, outputs, _, _ = layer.weights.shape
        block = math.gcd(outputs, 16)
        return Launch(
            conv.pack_kernel,
            (inputs // 16, outputs // block, self.views),
            *(layer.weights, layer.vectors, layer.up, layer.down),
            CIN=inputs,
            COUT=outputs,
            FIRST=layer.side == 1,
            DOT=self.model.mode,
            BLOCK_IN=16,
            BLOCK_OUT=block,
        )

    def _shape(self, layer: _LayerBuffers) -> tiles.LayerShape:
        _, inputs, outputs, _, _ = layer.weights.shape
        images = self.views * self.model.typical_batch
        return tiles.LayerShape(images, layer.side, inputs, outputs, layer.gates is None, self.model.mode)

    def _up(self, index: int) -> Launch:
        layer, shape = self.layers[index], self._shape(self.layers[index])
        tile = tiles.up(shape, self.chosen_tiles)
        cells, phases = (1, 16) if index == 0 else ((layer.side + tile.shares_cells) ** 2, 4)
        grid = (tile.programs(self.batch * cells, phases * shape.outputs), self.views)
        operands = (self.layers[index - 1].outputs if index else self.z, layer.up, layer.vectors)
        constants = {**shape.constants(), **tile.constants(), "SHARED": tile.shares_cells}
        if layer.gates is None:
            rest = (self.squashes, self.targets, self.mask, layer.outputs, self.batch)
            return Launch(conv.residual_kernel, grid, *operands, *rest, GAIN=_GAIN, **constants)
        results = (layer.outputs, layer.gates, self.batch)
        return Launch(conv.up_kernel, grid, *operands, *results, POST=layer.has_post, **constants)

    def _down(self, index: int) -> Launch:
        layer, before, shape = self.layers[index], self.layers[index - 1], self._shape(self.layers[index])
        tile, parts = tiles.down(shape, self.chosen_tiles), 16 if index == 0 and not shape.is_last else 1
        return Launch(
            conv.down_kernel,
            (tile.programs(self.batch * layer.side**2, shape.inputs), self.views, parts),
            *(layer.outputs, layer.down),
            *((before.vectors, before.gates, before.outputs) if index else (None, None, self.z_gradients)),
            self.batch,
            POST=index > 0 and before.has_post,
            PARTS=parts,
            **shape.constants(),
            **tile.constants(),
        )

    def _step(self) -> list[Step]:
        ups = [self._up(index) for index in range(len(self.layers))]
        downs = [self._down(index) for index in reversed(range(len(self.layers)))]
        update = Launch(
            update_kernel,
            tuple(self.step_numbers.shape),
            *(self.z, self.z_gradients, self.rates, self.seed, self.chain_ids, self.step_numbers),
            self.views * downs[-1].constants["PARTS"],
            LATENT=self.model.widths[0][0],
            WIDTH=self.z.shape[1],
            BLOCK_PARTS=256,
            BLOCK=_COMPONENTS,
        )
        return [*ups, *downs, update]

    def launches(self) -> list[Step]:
        return [*self.pack.steps, *self.step.steps]

    def load(self, generators: list[Generator], chains: Chains) -> None:
        tensors = [
            tensor
            for generator in generators
            for layer in generator.layers
            for tensor in (layer.weight, *layer.vectors)
            if tensor is not None
        ]
        torch_private.copy_all(self.slots, tensors)
        self.pack(self.may_capture)
        rate = chains.step_size**2 / 2
        for index, value in enumerate(
            (rate / chains.sigma**2 / _GAIN, rate, chains.noise * chains.step_size)
        ):
            self.rates[index].fill_(value)
        self.seed.copy_(chains.seed)

    def advance(self, chains: Chains, rows: slice) -> Tensor:
        """The new state of `batch` of the chains, as a view that the next call overwrites."""
        state = self.z[:, : chains.z.shape[1]]
        state.copy_(chains.z[rows])
        self.targets.copy_(chains.targets[:, rows])
        if self.mask is not None and chains.mask is not None:
            self.mask.copy_(chains.mask[:, rows])
        self.chain_ids.copy_(chains.chain_ids[rows])
        self.step_numbers.fill_(chains.first_step)
        for _ in range(chains.steps):
            self.step(self.may_capture)
        return state


def _describe(generators: list[Generator], chains: Chains) -> ChainModel:
    views = [generator.layers for generator in generators]
    return ChainModel(
        widths=tuple((view[0].weight.shape[0], *(layer.weight.shape[1] for layer in view)) for view in views),
        slopes=tuple(tuple(layer.slope for layer in view) for view in views),
        has_vector=tuple(vector is not None for view in views for layer in view for vector in layer.vectors),
        squashes=tuple(int(generator.squash) for generator in generators),
        is_masked=chains.mask is not None,
        mode=dot_mode(chains.dtype, "conv", chains.z.device),
        typical_batch=typical_batch(len(chains.z)),
    )


@fallback.backed_by("langevin", fallback.langevin)
def langevin(generators: list[Generator], chains: Chains) -> Tensor:
    device, count, model = chains.z.device, len(chains.z), _describe(generators, chains)
    per_chain = len(generators) * sum(width << 2 * i + 4 for i, width in enumerate(model.padded_widths()[1:]))
    batch = triton.cdiv(count, triton.cdiv(count, max(1, _BLOCK_ACTIVATIONS // per_chain)))
    result = chains.z.new_empty(chains.z.shape)
    with workspace(ChainWorkspace, device, model, batch) as space:
        space.load(generators, chains)
        for start in range(0, count, batch):
            start = min(start, count - batch)  # the last block repeats a few chains, to keep the graph's size
            result[start : start + batch] = space.advance(chains, slice(start, start + batch))
    return result
