#include "conv/cpu/matmul.h"

#include "conv/cpu/lanes.h"
#include "simd/gemm.h"

namespace gaitfast::GAITFAST_ISA {
namespace {

template <int Rows, int Vecs>
GAITFAST_INLINE void multiply_tile(const Matmul& m, int64_t row, int64_t column) {
  Tile<Rows, Vecs> tile;
  tile.accumulate(m.depth, m.a + row * m.a_row, m.a_row, m.a_step, m.b + column, m.b_step);
#pragma GCC unroll 2
  for (int v = 0; v < Vecs; ++v) {
    const ChannelLanes lanes(column + v * kLanes, m.columns);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      float* c = m.c + (row + r) * m.c_row;
      lanes.write(c, m.adds ? lanes.read(c) + tile.sums[r][v] : tile.sums[r][v]);
    }
  }
}

// Does as many whole blocks of Rows as there are from `row` on, and returns the first row left.
template <int Rows>
int64_t multiply_rows(const Matmul m, int64_t row) {
  if (row + Rows > m.rows) return row;
  const int64_t tiles = ceil_div(m.rows, Rows) * ceil_div(m.columns, kPanel);
  const int64_t share = row == 0 && Rows > 1 ? round_up(ceil_div(m.upcoming_floats, tiles), 16) : 0;
  const float* upcoming = m.upcoming;
  for (; row + Rows <= m.rows; row += Rows) {
    for (int64_t column = 0; column < m.columns; column += kPanel) {
      for (int64_t i = 0; i < share; i += 16, upcoming += 16) __builtin_prefetch(upcoming, 0, 2);
      column + kLanes < m.columns ? multiply_tile<Rows, kPanelVecs>(m, row, column)
                                  : multiply_tile<Rows, 1>(m, row, column);
    }
  }
  return row;
}

}  // namespace

void multiply(const Matmul& product) {
  multiply_rows<1>(product, multiply_rows<4>(product, multiply_rows<kTileRows>(product, 0)));
}

}  // namespace gaitfast::GAITFAST_ISA
