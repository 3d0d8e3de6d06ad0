"""A generator's layers as implicit matrix products, all views in one launch.

Activations are [V, B, side, side, channels]. A layer takes SIDE×SIDE pixels to twice that; the first, with
SIDE = 1, to 4×4. Along an axis, input i reaches output 2i + k − 1 through kernel position k = phase + 2·tap.
So cell j, from 0 to SIDE, makes the outputs 2j − 1 + phase from the inputs j − tap.

With SHARED, the four phases of a cell are columns of one product, which reads each input once but has
(SIDE + 1)² cells. Without it, each phase has its own SIDE² cells.
"""

import triton
import triton.language as tl

from .launch import await_previous
from .matmul import dot, tanh, to_operand


@triton.jit
def pack_kernel(
    weights: tl.tensor,  # [V, CIN, COUT, 4, 4]
    scales: tl.tensor,  # [V, COUT]
    up: tl.tensor,  # [V, phase y, phase x, COUT, tap y, tap x, CIN]; the first layer has 4 phases and 1 tap
    down: tl.tensor,  # [V, CIN, 4, 4, COUT]
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    FIRST: tl.constexpr,
    DOT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_previous(OVERLAP)
    view = tl.program_id(2).to(tl.int64)
    ci = (tl.program_id(0) * BLOCK_IN + tl.arange(0, BLOCK_IN))[:, None, None].to(tl.int64)
    co = (tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT))[None, :, None]
    k = tl.arange(0, 16)[None, None, :]
    weight = tl.load(weights + ((view * CIN + ci) * COUT + co) * 16 + k)
    weight = to_operand(weight * tl.load(scales + view * COUT + co), DOT)
    tl.store(down + ((view * CIN + ci) * 16 + k) * COUT + co, weight)
    if FIRST:
        tl.store(up + ((view * 16 + k) * COUT + co) * CIN + ci, weight)
    else:
        phase = k // 4 % 2 * 2 + k % 2
        tap = k // 8 * 2 + k % 4 // 2
        tl.store(up + (((view * 4 + phase) * COUT + co) * 4 + tap) * CIN + ci, weight)


@triton.jit
def _up_product(
    inputs: tl.tensor,
    weights: tl.tensor,
    vectors: tl.tensor,
    batch: tl.tensor,
    SIDE: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    SHARED: tl.constexpr,
    DOT: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """This program's tile of sums with their bias, and whether each exists.

    Each sum's place in the output follows as the image and pixel of its row, and the pixel and channel of its
    column. Kept apart, these take few registers.
    """
    TAPS: tl.constexpr = 1 if SIDE == 1 else 2
    PHASES: tl.constexpr = 4 // TAPS
    CELLS: tl.constexpr = SIDE + TAPS - 1 if SHARED else SIDE
    COLUMNS: tl.constexpr = PHASES * PHASES * COUT
    DEPTH: tl.constexpr = TAPS * TAPS * CIN
    COLUMN_BLOCKS: tl.constexpr = (COLUMNS + BLOCK_N - 1) // BLOCK_N

    view = tl.program_id(1).to(tl.int64)
    row = tl.program_id(0) // COLUMN_BLOCKS * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    first_column = tl.program_id(0) % COLUMN_BLOCKS * BLOCK_N
    column = first_column + tl.arange(0, BLOCK_N)[None, :]
    is_row = row < batch * (CELLS * CELLS)
    image = view * batch + row // (CELLS * CELLS)
    y, x = row // CELLS % CELLS, row % CELLS
    if SHARED:
        phase = column // COUT
    else:
        phase = first_column // COUT
        y += 1 - phase // 2
        x += 1 - phase % 2

    k = tl.arange(0, BLOCK_K)
    pixel = row.to(tl.int64) if SIDE == 1 else (image * SIDE + y) * SIDE + x  # the views share z
    inputs += pixel * CIN + k[None, :]
    weights += (view * COLUMNS + column % COLUMNS) * DEPTH + k[:, None]
    channel = column % COUT
    sums = tl.load(vectors + (tl.num_programs(1) + view) * COUT + channel).broadcast_to(BLOCK_M, BLOCK_N)
    for start in range(0, DEPTH, BLOCK_K):
        dy, dx = start // CIN // 2, start // CIN % 2
        inside = is_row & ((y - dy).to(tl.uint32) < SIDE) & ((x - dx).to(tl.uint32) < SIDE)
        offset = tl.multiple_of(start % CIN - (dy * SIDE + dx) * CIN, BLOCK_K)
        block = tl.load(inputs + offset, inside, 0.0)
        if SIDE == 1:
            block = to_operand(block, DOT)  # the chains' state is float32
        sums = dot(block, tl.load(weights + start), sums, DOT)

    OUT: tl.constexpr = SIDE * PHASES
    y, x = y * PHASES - (TAPS - 1), x * PHASES - (TAPS - 1)
    exists = is_row
    if SHARED and SIDE > 1:
        exists &= ((y + phase // 2).to(tl.uint32) < OUT) & ((x + phase % 2).to(tl.uint32) < OUT)
    if COLUMNS % BLOCK_N != 0:
        exists &= column < COLUMNS
    return sums, exists, image, y * OUT + x, phase // PHASES * OUT + phase % PHASES, channel


@triton.jit(do_not_specialize=["batch"])
def up_kernel(
    inputs: tl.tensor,
    weights: tl.tensor,
    vectors: tl.tensor,  # [5, V, COUT]: scale (already in the weights), shift, post scale, post shift, slope
    outputs: tl.tensor,
    gates: tl.tensor,  # int8, like outputs: whether the activation's input was positive
    batch: tl.tensor,
    SIDE: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    POST: tl.constexpr,
    SHARED: tl.constexpr,
    DOT: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A hidden layer, with its bias, batch norm and activation."""
    await_previous(OVERLAP)
    sums, exists, image, row_pixel, column_pixel, channel = _up_product(
        inputs, weights, vectors, batch, SIDE, CIN, COUT, SHARED, DOT, BLOCK_M, BLOCK_N, BLOCK_K
    )
    vectors += tl.program_id(1) * COUT
    kind = tl.num_programs(1) * COUT
    values = tl.where(sums > 0, sums, sums * tl.load(vectors + 4 * kind))
    if POST:
        values = values * tl.load(vectors + 2 * kind + channel) + tl.load(vectors + 3 * kind + channel)
    OUT: tl.constexpr = 4 if SIDE == 1 else 2 * SIDE
    row, column = (image * (OUT * OUT) + row_pixel) * COUT, column_pixel * COUT + channel
    tl.store(gates + row + column, (sums > 0).to(tl.int8), exists)
    tl.store(outputs + row + column, to_operand(values, DOT), exists)


@triton.jit(do_not_specialize=["batch"])
def residual_kernel(
    inputs: tl.tensor,
    weights: tl.tensor,
    vectors: tl.tensor,
    squashes: tl.tensor,  # [V]: 0 for none, 1 for sigmoid, 2 for tanh
    targets: tl.tensor,  # [V, B, COUT, side, side]
    mask: tl.tensor,  # like targets, or None
    outputs: tl.tensor,  # GAIN · σ² · ∂energy / ∂(this layer's sums)
    batch: tl.tensor,
    SIDE: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    GAIN: tl.constexpr,
    SHARED: tl.constexpr,
    DOT: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The last layer, up to the gradient of the masked squared error."""
    await_previous(OVERLAP)
    sums, exists, image, row_pixel, column_pixel, channel = _up_product(
        inputs, weights, vectors, batch, SIDE, CIN, COUT, SHARED, DOT, BLOCK_M, BLOCK_N, BLOCK_K
    )
    OUT: tl.constexpr = 4 if SIDE == 1 else 2 * SIDE
    pixel = sums
    squash = tl.load(squashes + tl.program_id(1))
    slope = tl.full(pixel.shape, GAIN, tl.float32)
    if squash == 1:
        pixel = tl.sigmoid(pixel)
        slope *= pixel * (1 - pixel)
    elif squash == 2:
        pixel = tanh(pixel)
        slope *= 1 - pixel * pixel
    at = (image * (COUT * OUT * OUT) + row_pixel) + (channel * (OUT * OUT) + column_pixel)
    gradient = (pixel - tl.load(targets + at, exists, 0.0)) * slope
    if mask is not None:
        weight = tl.load(mask + at, exists, 0.0)
        gradient = tl.where(weight != 0, gradient * weight, 0.0)
    outputs += (image * (OUT * OUT) + row_pixel) * COUT
    tl.store(outputs + (column_pixel * COUT + channel), to_operand(gradient, DOT), exists)


@triton.jit(do_not_specialize=["batch"])
def down_kernel(
    gradients: tl.tensor,  # with respect to this layer's sums
    weights: tl.tensor,
    vectors: tl.tensor,  # of the layer before; None for the first layer
    gates: tl.tensor,  # the same
    outputs: tl.tensor,  # like gates; for the first layer, float32 [PARTS, V, B, CIN]
    batch: tl.tensor,
    SIDE: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    POST: tl.constexpr,
    PARTS: tl.constexpr,
    DOT: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A layer's input gradient. PARTS programs share the first layer's depth, as it has few rows."""
    await_previous(OVERLAP)
    OUT: tl.constexpr = 4 if SIDE == 1 else 2 * SIDE
    DEPTH: tl.constexpr = 16 * COUT
    view = tl.program_id(1).to(tl.int64)
    row = tl.program_id(0) // (CIN // BLOCK_N) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    column = tl.program_id(0) % (CIN // BLOCK_N) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    is_row = row < batch * (SIDE * SIDE)
    image = view * batch + row // (SIDE * SIDE)
    y = row // SIDE % SIDE * 2 - (0 if SIDE == 1 else 1)
    x = row % SIDE * 2 - (0 if SIDE == 1 else 1)

    k = tl.arange(0, BLOCK_K)
    gradients += ((image * OUT + y) * OUT + x) * COUT
    weights += (view * CIN + column) * DEPTH + k[:, None]
    sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for step in range(0, DEPTH // PARTS, BLOCK_K):
        start = tl.multiple_of(tl.program_id(2) * (DEPTH // PARTS) + step, BLOCK_K)
        if COUT % BLOCK_K == 0:
            dy, dx = start // COUT // 4, start // COUT % 4
            offset = tl.multiple_of((dy * OUT + dx) * COUT + start % COUT, BLOCK_K) + k[None, :]
        else:  # an image's few channels: one block spans several kernel positions
            dy, dx = (start + k[None, :]) // COUT // 4, (start + k[None, :]) // COUT % 4
            offset = (dy * OUT + dx) * COUT + (start + k[None, :]) % COUT
        inside = is_row & ((y + dy).to(tl.uint32) < OUT) & ((x + dx).to(tl.uint32) < OUT)
        sums = dot(tl.load(gradients + offset, inside, 0.0), tl.load(weights + start), sums, DOT)

    at = ((tl.program_id(2) * tl.num_programs(1) + view) * batch * (SIDE * SIDE) + row) * CIN + column
    if SIDE == 1:
        tl.store(outputs + at, sums, is_row)
    else:
        vectors += view * CIN
        kind = tl.num_programs(1) * CIN
        if POST:
            sums *= tl.load(vectors + 2 * kind + column)
        sums = tl.where(tl.load(gates + at, is_row, 0) != 0, sums, sums * tl.load(vectors + 4 * kind))
        tl.store(outputs + at, to_operand(sums, DOT), is_row)
