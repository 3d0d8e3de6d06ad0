"""The LSTM's time steps, as a wavefront: launch w runs step w − l of every layer l.

Buffers are time-major, over a batch padded to a multiple of 16. `weights` points at the first layer's
weight_hh in the flat parameters: a layer's biases follow its weight_hh, and its weight_ih comes just before.
"""

import triton
import triton.language as tl

from .launch import await_previous
from .matmul import dot, tanh, to_operand


@triton.jit
def load_lengths(
    lengths: tl.tensor, clip: tl.tensor, clips: tl.tensor, frames: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Each clip's length, 0 for the batch's padding; and whether it was out of range, and so replaced."""
    length = tl.load(lengths + clip, clip < clips, 0)
    is_bad = (clip < clips) & ((length < 1) | (length > frames))
    return tl.where(is_bad, frames, length).to(tl.int32), is_bad


@triton.jit(do_not_specialize=["clips", "frames"])
def inputs_kernel(
    features: tl.tensor,  # [clips, T, INPUTS]
    lengths: tl.tensor,
    inputs: tl.tensor,  # [T, batch, INPUTS]: zero for padding, NaN for a clip whose length is bad
    clips: tl.tensor,
    batch: tl.tensor,
    frames: tl.tensor,
    INPUTS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_previous(OVERLAP)
    row = tl.program_id(0).to(tl.int64) * 16 + tl.arange(0, 16)[:, None]
    t, clip = row // batch, row % batch
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    length, is_bad = load_lengths(lengths, clip, clips, frames)
    values = tl.load(features + (clip * frames + t) * INPUTS + column, (t < length) & (column < INPUTS), 0.0)
    tl.store(inputs + row * INPUTS + column, tl.where(is_bad, float("nan"), values), column < INPUTS)


@triton.jit
def operands_kernel(
    parameters: tl.tensor,
    operands: tl.tensor,
    count: tl.tensor,
    DOT: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_previous(OVERLAP)
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(operands + at, to_operand(tl.load(parameters + at, at < count), DOT), at < count)


@triton.jit
def _gate_input(
    projected: tl.tensor,
    biases: tl.tensor,
    is_first: tl.tensor,
    is_unit: tl.tensor,
    exists: tl.tensor,
    GATE: tl.constexpr,
    HIDDEN: tl.constexpr,
) -> tl.tensor:
    bias = tl.load(biases + GATE * HIDDEN, is_unit, 0.0) + tl.load(biases + (4 + GATE) * HIDDEN, is_unit, 0.0)
    return bias + tl.load(projected + GATE * HIDDEN, exists & is_first, 0.0)


@triton.jit(do_not_specialize=["wave", "first_layer", "clips", "frames"])
def forward_kernel(
    weights: tl.tensor,
    parameters: tl.tensor,  # like weights, but float32, for the biases
    projected: tl.tensor,  # [T, batch, 4 HIDDEN]: the first layer's inputs times its weight_ih
    lengths: tl.tensor,
    hidden: tl.tensor,  # [LAYERS, T + 1, batch, HIDDEN], zero at time 0
    cells: tl.tensor,  # [LAYERS, T, batch, HIDDEN]
    gates: tl.tensor,  # [LAYERS, T, batch, 4 HIDDEN], or None if no backward follows
    means: tl.tensor,  # [T, batch, HIDDEN]: GaitNet eq. 7, which stands still once a clip has ended
    wave: tl.tensor,
    first_layer: tl.tensor,
    clips: tl.tensor,
    batch: tl.tensor,
    frames: tl.tensor,
    LAYERS: tl.constexpr,
    HIDDEN: tl.constexpr,
    DOT: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_previous(OVERLAP)
    UNITS: tl.constexpr = BLOCK_N // 4
    UNIT_BLOCKS: tl.constexpr = (HIDDEN + UNITS - 1) // UNITS
    BLOCKS: tl.constexpr = (HIDDEN + BLOCK_K - 1) // BLOCK_K
    layer = first_layer + tl.program_id(1).to(tl.int64)
    t = wave - layer
    clip = tl.program_id(0) // UNIT_BLOCKS * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    first_unit = tl.program_id(0) % UNIT_BLOCKS * UNITS
    unit = first_unit + tl.arange(0, UNITS)[None, :]
    is_unit = unit < HIDDEN
    exists = (clip < batch) & is_unit
    row = (layer * frames + t) * batch + clip
    layer_start = layer * (8 * HIDDEN * HIDDEN + 8 * HIDDEN)

    # Asked for before the product, these arrive while it runs.
    projected += (t * batch + clip) * (4 * HIDDEN) + unit
    biases = parameters + layer_start + 4 * HIDDEN * HIDDEN + unit
    i = _gate_input(projected, biases, layer == 0, is_unit, exists, 0, HIDDEN)
    f = _gate_input(projected, biases, layer == 0, is_unit, exists, 1, HIDDEN)
    g = _gate_input(projected, biases, layer == 0, is_unit, exists, 2, HIDDEN)
    o = _gate_input(projected, biases, layer == 0, is_unit, exists, 3, HIDDEN)
    cell = tl.load(cells + (row - batch) * HIDDEN + unit, exists & (t > 0), 0.0)
    is_top = layer == LAYERS - 1
    means += (t * batch + clip) * HIDDEN + unit
    mean = tl.load(means - batch * HIDDEN, exists & is_top & (t > 0), 0.0)
    length, _ = load_lengths(lengths, clip, clips, frames)

    column = tl.arange(0, BLOCK_N)[None, :]
    k = tl.arange(0, BLOCK_K)
    hidden += (row + layer * batch) * HIDDEN
    weights += layer_start + (column % 4 * HIDDEN + (first_unit + column // 4) % HIDDEN).to(tl.int64) * HIDDEN
    sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for block in range(tl.where(layer > 0, 2 * BLOCKS, BLOCKS)):
        below = tl.cast(block // BLOCKS, tl.int64)  # 0 for this layer's last output, 1 for the layer below's
        at = block % BLOCKS * BLOCK_K + k
        states = tl.load(
            hidden - below * frames * batch * HIDDEN + at[None, :],
            (clip < batch) & (at[None, :] < HIDDEN),
            0.0,
        )
        matrix = tl.load(weights - below * (4 * HIDDEN * HIDDEN) + at[:, None], at[:, None] < HIDDEN, 0.0)
        sums = dot(states, matrix, sums, DOT)

    even, odd = tl.split(tl.reshape(sums, (BLOCK_M, UNITS, 2, 2)))
    i_sum, g_sum = tl.split(even)
    f_sum, o_sum = tl.split(odd)
    i, f, g, o = tl.sigmoid(i + i_sum), tl.sigmoid(f + f_sum), tanh(g + g_sum), tl.sigmoid(o + o_sum)
    cell = f * cell + i * g
    output = o * tanh(cell)
    tl.store(hidden + batch * HIDDEN + unit, to_operand(output, DOT), exists)
    tl.store(cells + row * HIDDEN + unit, cell, exists)
    tl.store(
        means, tl.where(t < length, mean + (output - mean) / (t + 1).to(tl.float32), mean), exists & is_top
    )
    if gates is not None:
        gates += row * (4 * HIDDEN) + unit
        tl.store(gates, i, exists)
        tl.store(gates + HIDDEN, f, exists)
        tl.store(gates + 2 * HIDDEN, g, exists)
        tl.store(gates + 3 * HIDDEN, o, exists)


@triton.jit(do_not_specialize=["wave", "first_layer", "clips", "frames"])
def backward_kernel(
    weights: tl.tensor,
    lengths: tl.tensor,
    cells: tl.tensor,
    gates: tl.tensor,  # each step's activations are replaced by the gradients of its gates' inputs
    mean_gradients: tl.tensor,  # [T, batch, HIDDEN]
    carries: tl.tensor,  # [2, LAYERS + 1, batch, HIDDEN], by t % 2: what cells and mean hand to t − 1
    wave: tl.tensor,
    first_layer: tl.tensor,
    clips: tl.tensor,
    batch: tl.tensor,
    frames: tl.tensor,
    LAYERS: tl.constexpr,
    HIDDEN: tl.constexpr,
    DOT: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_previous(OVERLAP)
    UNIT_BLOCKS: tl.constexpr = (HIDDEN + BLOCK_N - 1) // BLOCK_N
    BLOCKS: tl.constexpr = (HIDDEN + BLOCK_K - 1) // BLOCK_K
    layer = first_layer + tl.program_id(1).to(tl.int64)
    t = wave - layer
    clip = tl.program_id(0) // UNIT_BLOCKS * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    unit = tl.program_id(0) % UNIT_BLOCKS * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    exists = (clip < batch) & (unit < HIDDEN)
    row = (layer * frames + t) * batch + clip
    is_top, has_next = layer == LAYERS - 1, t < frames - 1

    own = gates + row * (4 * HIDDEN) + unit
    i = tl.load(own, exists, 0.0).to(tl.float32)
    f = tl.load(own + HIDDEN, exists, 0.0).to(tl.float32)
    g = tl.load(own + 2 * HIDDEN, exists, 0.0).to(tl.float32)
    o = tl.load(own + 3 * HIDDEN, exists, 0.0).to(tl.float32)
    cell = tl.load(cells + row * HIDDEN + unit, exists, 0.0)
    last_cell = tl.load(cells + (row - batch) * HIDDEN + unit, exists & (t > 0), 0.0)
    received = carries + ((t + 1) % 2 * (LAYERS + 1) + layer) * batch * HIDDEN + clip * HIDDEN + unit
    handed = carries + (t % 2 * (LAYERS + 1) + layer) * batch * HIDDEN + clip * HIDDEN + unit
    d_cell = tl.load(received, exists & has_next, 0.0)
    d_mean = tl.load(received + batch * HIDDEN, exists & has_next & is_top, 0.0)
    d_mean += tl.load(mean_gradients + (t * batch + clip) * HIDDEN + unit, exists & is_top, 0.0)
    length, _ = load_lengths(lengths, clip, clips, frames)

    gate = tl.arange(0, 4)[:, None, None]
    k = tl.arange(0, BLOCK_K)
    gates += row[None] * (4 * HIDDEN) + gate * HIDDEN
    weights += layer * (8 * HIDDEN * HIDDEN + 8 * HIDDEN) + gate.to(tl.int64) * (HIDDEN * HIDDEN) + unit[None]
    sums = tl.zeros((4, BLOCK_M, BLOCK_N), tl.float32)
    for block in range(tl.where(has_next, 0, BLOCKS), tl.where(is_top, BLOCKS, 2 * BLOCKS)):
        above = tl.cast(block // BLOCKS, tl.int64)  # 0 for this layer's next step, 1 for the layer above
        at = block % BLOCKS * BLOCK_K + k
        later = tl.load(
            gates + (1 + above * (frames - 1)) * batch * (4 * HIDDEN) + at[None, None, :],
            (clip[None] < batch) & (at[None, None, :] < HIDDEN),
            0.0,
        )
        matrix = tl.load(
            weights + above * (4 * HIDDEN * HIDDEN + 8 * HIDDEN) + at[None, :, None] * HIDDEN,
            (at[None, :, None] < HIDDEN) & (unit[None] < HIDDEN),
            0.0,
        )
        sums = dot(later, matrix, sums, DOT)

    share = tl.where(t < length, d_mean / (t + 1).to(tl.float32), 0.0)
    d_output = tl.sum(sums, 0) + share
    squashed = tanh(cell)
    d_cell += d_output * o * (1 - squashed * squashed)
    tl.debug_barrier()  # every warp has read the activations that are now overwritten
    tl.store(own, to_operand(d_cell * g * i * (1 - i), DOT), exists)
    tl.store(own + HIDDEN, to_operand(d_cell * last_cell * f * (1 - f), DOT), exists)
    tl.store(own + 2 * HIDDEN, to_operand(d_cell * i * (1 - g * g), DOT), exists)
    tl.store(own + 3 * HIDDEN, to_operand(d_output * squashed * o * (1 - o), DOT), exists)
    tl.store(handed, d_cell * f, exists)
    tl.store(handed + batch * HIDDEN, d_mean - share, exists & is_top)
