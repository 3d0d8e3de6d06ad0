// Along one axis, the outputs of one parity are the product of two polynomials: a tile of Size inputs, and
// two taps. Toom-Cook evaluates both at Size + 1 points, multiplies, and interpolates. Size 1 is the direct
// form.
#pragma once

#include "simd/vec.h"

namespace gaitfast::GAITFAST_ISA {

template <int Size>
struct ToomCook;

template <>
struct ToomCook<1> {  // 0, ∞
  static constexpr float kInputs[2][1] = {{1}, {1}};
  static constexpr float kTaps[2][2] = {{1, 0}, {0, 1}};
  static constexpr float kOutputs[2][2] = {{1, 0}, {0, 1}};
};

template <>
struct ToomCook<2> {  // 1, −1, ∞
  static constexpr float kInputs[3][2] = {{1, 1}, {1, -1}, {0, 1}};
  static constexpr float kTaps[3][2] = {{1, 1}, {1, -1}, {0, 1}};
  static constexpr float kOutputs[3][3] = {{0.5f, 0.5f, -1}, {0.5f, -0.5f, 0}, {0, 0, 1}};
};

template <>
struct ToomCook<3> {  // 0, 1, −1, ∞
  static constexpr float kInputs[4][3] = {{1, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 1}};
  static constexpr float kTaps[4][2] = {{1, 0}, {1, 1}, {1, -1}, {0, 1}};
  static constexpr float kOutputs[4][4] = {
      {1, 0, 0, 0}, {0, 0.5f, -0.5f, -1}, {-1, 0.5f, 0.5f, 0}, {0, 0, 0, 1}};
};

template <>
struct ToomCook<4> {  // 0, 1, −1, −½, ∞
  static constexpr float kInputs[5][4] = {
      {1, 0, 0, 0}, {1, 1, 1, 1}, {1, -1, 1, -1}, {1, -0.5f, 0.25f, -0.125f}, {0, 0, 0, 1}};
  static constexpr float kTaps[5][2] = {{1, 0}, {1, 1}, {1, -1}, {1, -0.5f}, {0, 1}};
  static constexpr float kOutputs[5][5] = {{1, 0, 0, 0, 0},
                                           {2, 1.f / 6, 0.5f, -8.f / 3, -0.5f},
                                           {-1, 0.5f, 0.5f, 0, -1},
                                           {-2, 1.f / 3, -1, 8.f / 3, 0.5f},
                                           {0, 0, 0, 0, 1}};
};

// Σ_j m[i][j] · v[j · stride], or with m transposed. Once unrolled, the zeros and ones cost nothing.
template <bool Transposed, int Rows, int Columns>
GAITFAST_INLINE Vec combine(const float (&m)[Rows][Columns], int i, const Vec* v, int stride) {
  Vec sum = splat(-0.f);  // unlike +0, the compiler may drop it from a sum
#pragma GCC unroll 5
  for (int j = 0; j < (Transposed ? Rows : Columns); ++j) {
    const float factor = Transposed ? m[j][i] : m[i][j];
    if (factor != 0) sum += factor * v[j * stride];
  }
  return sum;
}

// Applies the matrices `vertical` and `horizontal`, or their transposes, to the patch `read(y, x)`, and hands
// the results to `write(y, x, value)`.
template <bool Transposed, int RowsY, int ColumnsY, int RowsX, int ColumnsX, typename Read, typename Write>
GAITFAST_INLINE void transform(const float (&vertical)[RowsY][ColumnsY],
                               const float (&horizontal)[RowsX][ColumnsX], Read read, Write write) {
  constexpr int kInY = Transposed ? RowsY : ColumnsY, kOutY = Transposed ? ColumnsY : RowsY;
  constexpr int kInX = Transposed ? RowsX : ColumnsX, kOutX = Transposed ? ColumnsX : RowsX;
  Vec half_done[kInY * kOutX];
#pragma GCC unroll 5
  for (int y = 0; y < kInY; ++y) {
    Vec row[kInX];
#pragma GCC unroll 5
    for (int x = 0; x < kInX; ++x) row[x] = read(y, x);
#pragma GCC unroll 5
    for (int x = 0; x < kOutX; ++x) half_done[y * kOutX + x] = combine<Transposed>(horizontal, x, row, 1);
  }
#pragma GCC unroll 5
  for (int x = 0; x < kOutX; ++x) {
#pragma GCC unroll 5
    for (int y = 0; y < kOutY; ++y) write(y, x, combine<Transposed>(vertical, y, half_done + x, kOutX));
  }
}

}  // namespace gaitfast::GAITFAST_ISA
