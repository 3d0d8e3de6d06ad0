// Views of row-major matrices, and loops over their rows' vectors.
#pragma once

#include "simd/team.h"
#include "simd/vec.h"

namespace gaitfast::GAITFAST_ISA {

struct Matrix {
  float* data;
  int64_t stride;

  GAITFAST_INLINE float* operator[](int64_t row) const { return data + row * stride; }
  GAITFAST_INLINE Matrix from(int64_t row, int64_t column = 0) const {
    return {(*this)[row] + column, stride};
  }
};

// Whole cache lines, and an odd number of them, so that the rows of a column don't compete for cache sets.
constexpr int64_t padded_stride(int64_t columns) { return (ceil_div(columns, 16) | 1) * 16; }

constexpr int64_t size_of(Range range) { return range.end - range.begin; }

// Part `part` of `parts` of `count` items, cut at multiples of `unit`.
constexpr Range part_of(int64_t count, int64_t part, int64_t parts, int64_t unit = 1) {
  const int64_t units = ceil_div(count, unit);
  return {min(count, units * part / parts * unit), min(count, units * (part + 1) / parts * unit)};
}

// A vector's place in a row: whole, or the row's last few columns.
struct Lanes {
  int64_t column;
  int count;

  GAITFAST_INLINE Vec get(const float* row) const {
    return count == kLanes ? load(row + column) : load(row + column, count);
  }

  GAITFAST_INLINE void set(float* row, Vec v) const {
    count == kLanes ? store(row + column, v) : store(row + column, v, count);
  }
};

template <typename Work>
GAITFAST_INLINE void for_each_vector(Range columns, const Work& work) {
  int64_t column = columns.begin;
  for (; column + kLanes <= columns.end; column += kLanes) work(Lanes{column, kLanes});
  if (column < columns.end) work(Lanes{column, int(columns.end - column)});
}

// This member's part of the sums of `matrix`'s columns. Returns that part.
inline Range sum_columns(const Team& team, Matrix matrix, int64_t rows, int64_t columns, float* sums,
                         bool add) {
  constexpr int64_t kRowsAtOnce = 16;
  const Range mine = part_of(columns, team.rank, team.size, 16);
  for (int64_t top = 0; top < rows; top += kRowsAtOnce) {
    const int64_t bottom = min(rows, top + kRowsAtOnce);
    for_each_vector(mine, [&](Lanes lanes) {
      Vec sum{};
      for (int64_t row = top; row < bottom; ++row) sum += lanes.get(matrix[row]);
      lanes.set(sums, add || top ? sum + lanes.get(sums) : sum);
    });
  }
  return mine;
}

}  // namespace gaitfast::GAITFAST_ISA
