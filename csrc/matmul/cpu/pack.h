// Copies of float matrices in the form that the register tile reads. An operand is a float, or a Bf16Pair
// that holds two steps of a product's depth. Either takes 32 bits, so vectors of both are moved as `Vec`.
#pragma once

#include "matmul/cpu/matrix.h"
#include "simd/bfloat16.h"
#include "simd/gemm.h"
#include "simd/transpose.h"

namespace gaitfast::GAITFAST_ISA {

template <typename Operand>
constexpr int kStepsPer = std::is_same_v<Operand, float> ? 1 : 2;

// Which way a product's depth runs through a matrix.
enum class Depth { along_rows, down_columns };

// The rows of a matrix that make one row of operands.
template <typename Operand, Depth Way>
constexpr int kStepsDown = Way == Depth::down_columns ? kStepsPer<Operand> : 1;

// A matrix that reads as zero past its rows and columns, unless the caller knows itself to be `Inside`.
struct Bounded {
  Matrix matrix;
  int64_t rows, columns;

  template <bool Inside>
  GAITFAST_INLINE Vec floats(int64_t row, int64_t column) const {
    if (Inside) return load(matrix[row] + column);
    return row < rows && column < columns ? load(matrix[row] + column, min<int64_t>(kLanes, columns - column))
                                          : Vec{};
  }

  // Asks for some of its rows to be brought into the L2 cache.
  GAITFAST_INLINE void prefetch(Range some) const {
    for (int64_t row = some.begin; row < min(some.end, rows); ++row) {
      for (int64_t column = 0; column < columns; column += 16) __builtin_prefetch(matrix[row] + column, 0, 2);
    }
  }

  // `row` and `column` count operands.
  template <typename Operand, Depth Way, bool Inside>
  GAITFAST_INLINE Vec operands(int64_t row, int64_t column) const {
    if constexpr (kStepsPer<Operand> == 1) {
      return floats<Inside>(row, column);
#ifdef __AVX512BF16__
    } else if constexpr (Way == Depth::along_rows) {
      return to_bfloat16(floats<Inside>(row, 2 * column), floats<Inside>(row, 2 * column + kLanes));
    } else {
      return to_bfloat16_pairs(floats<Inside>(2 * row, column), floats<Inside>(2 * row + 1, column));
#endif
    }
  }
};

// Writes `source` as operands, in whole vectors.
template <typename Operand, Depth Way>
__attribute__((noinline)) void pack(const Bounded source, const Matrix to) {
  constexpr int kDown = kStepsDown<Operand, Way>, kAlong = kStepsPer<Operand> / kDown;
  for (int64_t row = 0; row * kDown < source.rows; ++row) {
    const int64_t inside = (row + 1) * kDown <= source.rows ? source.columns / (kAlong * kLanes) * kLanes : 0;
    int64_t column = 0;
    for (; column < inside; column += kLanes) {
      store(to[row] + column, source.operands<Operand, Way, true>(row, column));
    }
    for (; column * kAlong < source.columns; column += kLanes) {
      store(to[row] + column, source.operands<Operand, Way, false>(row, column));
    }
  }
}

// Writes the transpose of `source`'s operands, in whole squares of kLanes × kLanes.
template <typename Operand, Depth Way>
__attribute__((noinline)) void pack_transposed(const Bounded source, const Matrix to) {
  constexpr int kDown = kStepsDown<Operand, Way>, kAlong = kStepsPer<Operand> / kDown;
  for (int64_t row = 0; row * kDown < source.rows; row += kLanes) {
    for (int64_t column = 0; column * kAlong < source.columns; column += kLanes) {
      Vec square[kLanes];
      if ((row + kLanes) * kDown <= source.rows && (column + kLanes) * kAlong <= source.columns) {
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) square[i] = source.operands<Operand, Way, true>(row + i, column);
      } else {
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) square[i] = source.operands<Operand, Way, false>(row + i, column);
      }
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) store(to[column + i] + row, square[i]);
    }
  }
}

// One side of a product. Its `lines` are the result's rows if it stands on the left, else the result's
// columns.
struct Factor {
  Matrix matrix;
  Depth way;

  Bounded block(Range lines, Range depth) const {
    if (way == Depth::along_rows)
      return {matrix.from(lines.begin, depth.begin), size_of(lines), size_of(depth)};
    return {matrix.from(depth.begin, lines.begin), size_of(depth), size_of(lines)};
  }
};

// A block of a left factor as [line][depth]: in `buffer`, unless it already has that form.
template <typename Operand>
Matrix pack_left(Factor factor, Range lines, Range depth, float* buffer) {
  const Bounded block = factor.block(lines, depth);
  const Matrix packed{buffer, padded_stride(ceil_div(size_of(depth), kStepsPer<Operand>))};
  if (factor.way == Depth::down_columns) {
    pack_transposed<Operand, Depth::down_columns>(block, packed);
  } else if constexpr (kStepsPer<Operand> == 1) {
    return block.matrix;
  } else {
    pack<Operand, Depth::along_rows>(block, packed);
  }
  return packed;
}

template <typename Operand>
constexpr int64_t panel_size(int64_t lines, int64_t depth) {
  return round_up(lines, kLanes) * round_up(ceil_div(depth, kStepsPer<Operand>), kLanes);
}

// A block of a right factor as a panel: [depth][line], with the lines rounded up to whole vectors.
template <typename Operand>
void pack_right(Factor factor, Range lines, Range depth, float* panel) {
  const Matrix packed{panel, round_up(size_of(lines), kLanes)};
  if (factor.way == Depth::along_rows) {
    pack_transposed<Operand, Depth::along_rows>(factor.block(lines, depth), packed);
  } else {
    pack<Operand, Depth::down_columns>(factor.block(lines, depth), packed);
  }
}

}  // namespace gaitfast::GAITFAST_ISA
