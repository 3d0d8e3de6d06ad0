// Matrix products: one thread's, of factors that are ready for the register tile, and a team's, of any.
#pragma once

#include "matmul/cpu/pack.h"

namespace gaitfast::GAITFAST_ISA {

// The register tile of packed factors: 24 sums of 32 registers, or 12 of 16.
constexpr int kWideTileRows = 6, kTileVecs = kRegisters / 8, kPanelWidth = kTileVecs * kLanes;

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

struct Shape {
  int64_t rows, columns, depth;
};

// out[r][n] (+)= Σ_k left[r · left_row + k · left_step] · right[k · right_step + n]. Reads whole vectors of
// `right`. Each sum is made in the order of k, so the tiles don't change its bits.
struct Product {
  Shape shape;
  const float* left;
  int64_t left_row, left_step;
  const float* right;
  int64_t right_step;
  Matrix out;
  bool add;
  Bounded upcoming;  // what the caller reads next, to be fetched meanwhile
};

void multiply(const Product& product);

// The same in wider tiles, for the results of `pack_left` and `pack_right`.
template <typename Operand>
void multiply_packed(Matrix left, const float* panel, Matrix out, Shape shape, bool add,
                     Bounded upcoming = {});

// This member's part of out (+)= left · right. Members share nothing, and there is no barrier.
template <typename Operand>
void multiply(const Team& team, Factor left, Factor right, Matrix out, Shape shape, bool add);

}  // namespace gaitfast::GAITFAST_ISA
