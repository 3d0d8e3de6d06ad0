// Matrix products, from the register tile up to a team's.
#pragma once

#include "lstm/cpu/pack.h"

namespace gaitfast::GAITFAST_ISA {

// 24 sums of 32 registers, or 12 of 16.
constexpr int kTileRows = 6, kTileVecs = kRegisters / 8, kPanelWidth = kTileVecs * kLanes;

// A block of the left factor, kBlockRows × kBlockOperands, and a panel of the right one share the L2 cache.
constexpr int64_t kBlockOperands = 256, kBlockRows = 32 * kLanes;
constexpr int64_t kLeftFloats = kBlockRows * padded_stride(kBlockOperands);
constexpr int64_t kProductFloats = kLeftFloats + kBlockOperands * kPanelWidth;  // of a thread's own memory

template <typename Operand>
constexpr int64_t kBlockDepth = kBlockOperands * kStepsPer<Operand>;

// Calls `work` on the fewest parts of `range` that are at most `most` long. All but the last are multiples of
// `unit`, as `most` must be, and they are as equal as that allows.
template <typename Work>
GAITFAST_INLINE void for_each_block(Range range, int64_t most, int64_t unit, const Work& work) {
  if (size_of(range) <= 0) return;
  const int64_t step = round_up(ceil_div(size_of(range), ceil_div(size_of(range), most)), unit);
  for (int64_t begin = range.begin; begin < range.end; begin += step)
    work(Range{begin, min(begin + step, range.end)});
}

template <typename Operand, typename Work>
GAITFAST_INLINE void for_each_depth_block(int64_t depth, const Work& work) {
  for_each_block({0, depth}, kBlockDepth<Operand>, kLanes * kStepsPer<Operand>, work);
}

template <typename Work>
GAITFAST_INLINE void for_each_panel(Range columns, const Work& work) {
  for (int64_t begin = columns.begin; begin < columns.end; begin += kPanelWidth) {
    work(Range{begin, min(begin + kPanelWidth, columns.end)});
  }
}

// out (+)= left · panel, for a packed left block and a packed panel.
struct PanelProduct {
  Matrix left;
  const float* panel;
  Matrix out;
  int64_t rows, columns, depth;
  bool add;
  Bounded upcoming;  // what the caller reads next, to be fetched meanwhile
};

template <typename Operand, int Rows, int Vecs>
void multiply_tile(const PanelProduct& product, int64_t row) {
  constexpr int kWidth = Vecs * kLanes;
  const Matrix out = product.out.from(row);
  for (int r = 0; r < Rows; ++r) {
    for (int column = 0; column < kWidth; column += 16) __builtin_prefetch(out[r] + column, 1);
  }
  const auto* left = reinterpret_cast<const Operand*>(product.left[row]);
  const auto* panel = reinterpret_cast<const Operand*>(product.panel);
  const int64_t stride = product.left.stride, operands = ceil_div(product.depth, kStepsPer<Operand>);
  Tile<Rows, Vecs> tile;
  tile.accumulate(operands, left, stride, 1, panel, kWidth);
  const bool add = product.add;
  const int last = product.columns - (kWidth - kLanes);
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < Vecs; ++v) {
      const Lanes lanes{v * kLanes, v + 1 < Vecs ? kLanes : last};
      lanes.set(out[r], add ? tile.sums[r][v] + lanes.get(out[r]) : tile.sums[r][v]);
    }
  }
}

template <typename Operand, int Vecs = kTileVecs>
void multiply_panel(const PanelProduct& product) {
  if constexpr (Vecs > 1) {
    if (product.columns <= (Vecs - 1) * kLanes) return multiply_panel<Operand, Vecs - 1>(product);
  }
  static constexpr decltype(&multiply_tile<Operand, 1, 1>) kTiles[kTileRows] = {
      multiply_tile<Operand, 1, Vecs>, multiply_tile<Operand, 2, Vecs>, multiply_tile<Operand, 3, Vecs>,
      multiply_tile<Operand, 4, Vecs>, multiply_tile<Operand, 5, Vecs>, multiply_tile<Operand, 6, Vecs>};
  // Tiles of nearly equal height, since a low one waits on the latency of its few sums.
  const int64_t tiles = ceil_div(product.rows, kTileRows), low = product.rows / tiles,
                high = product.rows % tiles;
  const int64_t fetched = ceil_div(product.upcoming.rows, tiles);
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t rows = low + (tile < high);
    product.upcoming.prefetch({tile * fetched, (tile + 1) * fetched});
    kTiles[rows - 1](product, row);
    row += rows;
  }
}

struct Shape {
  int64_t rows, columns, depth;
};

// Into how many parts a team cuts the result's columns. The rest of the cut is by rows.
inline int column_parts(int threads, Shape shape) {
  constexpr int64_t kPackingCost = 8;  // of a line of a factor, in elements of the result
  int best = 1;
  int64_t lowest = INT64_MAX;
  for (int parts = 1; parts <= threads; ++parts) {
    if (threads % parts) continue;
    const int64_t rows = ceil_div(shape.rows, threads / parts);
    const int64_t columns = round_up(ceil_div(shape.columns, parts), kPanelWidth);
    const int64_t cost = rows * columns + kPackingCost * (rows + columns);
    if (cost < lowest) lowest = cost, best = parts;
  }
  return best;
}

// This member's part of out (+)= left · right. Members share nothing, and there is no barrier.
template <typename Operand>
__attribute__((noinline)) void multiply(const Team& team, Factor left, Factor right, Matrix out, Shape shape,
                                        bool add) {
  const int parts = column_parts(team.size, shape);
  const Range my_rows = part_of(shape.rows, team.rank / parts, team.size / parts);
  const Range my_columns = part_of(shape.columns, team.rank % parts, parts, kPanelWidth);
  if (!size_of(my_columns)) return;
  float* const panel = team.own + kLeftFloats;
  for_each_block(my_rows, kBlockRows, kLanes, [&](Range rows) {
    for_each_depth_block<Operand>(shape.depth, [&](Range depth) {
      const Matrix block = pack_left<Operand>(left, rows, depth, team.own);
      for_each_panel(my_columns, [&](Range columns) {
        pack_right<Operand>(right, columns, depth, panel);
        const Range next{columns.end, min(columns.end + kPanelWidth, my_columns.end)};

        multiply_panel<Operand>({block, panel, out.from(rows.begin, columns.begin), size_of(rows),
                                 size_of(columns), size_of(depth), add || depth.begin,
                                 right.block(next, depth)});
      });
    });
  });
}

}  // namespace gaitfast::GAITFAST_ISA
