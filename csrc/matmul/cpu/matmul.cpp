#include "matmul/matmul.h"

#include "matmul/cpu/product.h"

namespace gaitfast::GAITFAST_ISA {
namespace {

// Tiles of one size, which cover some rows and columns. Before each row of them, `fetched` more of the
// upcoming rows are asked for.
struct Run {
  int64_t height, first_row;
  Range tile_rows, columns;
  int64_t fetched;
};

template <typename Operand, bool IsPacked, int Rows, int Vecs>
void multiply_tiles(const Product& p, const Run& run) {
  constexpr int kWidth = Vecs * kLanes;
  const int64_t operands = ceil_div(p.shape.depth, kStepsPer<Operand>), left_row = p.left_row;
  const int64_t left_step = IsPacked ? 1 : p.left_step, right_step = IsPacked ? kWidth : p.right_step;
  const auto* left = reinterpret_cast<const Operand*>(p.left) + run.first_row * left_row;
  const auto* right = reinterpret_cast<const Operand*>(p.right);
  const bool add = p.add;
  Matrix out = p.out.from(run.first_row);
  for (int64_t i = run.tile_rows.begin; i < run.tile_rows.end;
       ++i, left += Rows * left_row, out = out.from(Rows)) {
    p.upcoming.prefetch({i * run.fetched, (i + 1) * run.fetched});
    for (int64_t column = run.columns.begin; column < run.columns.end; column += kWidth) {
      for (int r = 0; IsPacked && r < Rows; ++r) {
        for (int n = 0; n < kWidth; n += 16) __builtin_prefetch(out[r] + n, 1);
      }
      Tile<Rows, Vecs> tile;
      tile.accumulate(operands, left, left_row, left_step, right + column, right_step);
      const int last = min<int64_t>(kWidth, run.columns.end - column) - (kWidth - kLanes);
#pragma GCC unroll 8
      for (int v = 0; v < Vecs; ++v) {
        const Lanes lanes{column + v * kLanes, v + 1 < Vecs ? kLanes : last};
#pragma GCC unroll 8
        for (int r = 0; r < Rows; ++r)
          lanes.set(out[r], add ? tile.sums[r][v] + lanes.get(out[r]) : tile.sums[r][v]);
      }
    }
  }
}

template <typename Operand, bool IsPacked, int Rows, int Vecs>
GAITFAST_INLINE void multiply_run(const Product& product, const Run& run) {
  if constexpr (Rows > 1) {
    if (run.height < Rows) return multiply_run<Operand, IsPacked, Rows - 1, Vecs>(product, run);
  }
  multiply_tiles<Operand, IsPacked, Rows, Vecs>(product, run);
}

// The columns from `first` on, in tiles of at most Rows × Vecs.
template <typename Operand, bool IsPacked, int Rows, int Vecs>
GAITFAST_INLINE void multiply_from(const Product& product, int64_t first) {
  const int64_t rows = product.shape.rows, vecs = ceil_div(product.shape.columns - first, kLanes);
  const Range columns{first, min(product.shape.columns, first + vecs / Vecs * Vecs * kLanes)};
  if (rows && size_of(columns)) {
    // Tiles of nearly equal height, since a low one waits on the latency of its few sums.
    const int64_t tiles = ceil_div(rows, Rows), low = rows / tiles, high = rows % tiles;
    const int64_t fetched = first ? 0 : ceil_div(product.upcoming.rows, tiles);
    if (high) multiply_run<Operand, IsPacked, Rows, Vecs>(product, {low + 1, 0, {0, high}, columns, fetched});
    multiply_run<Operand, IsPacked, Rows, Vecs>(product,
                                                {low, high * (low + 1), {high, tiles}, columns, fetched});
  }
  if constexpr (Vecs > 1) {
    if (vecs % Vecs) multiply_from<Operand, IsPacked, Rows, Vecs - 1>(product, columns.end);
  }
}

// Into how many parts a team cuts the result's columns. The rest of the cut is by rows.
int column_parts(int threads, Shape shape) {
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

}  // namespace

void multiply(const Product& product) { multiply_from<float, false, kTileRows, kPanelVecs>(product, 0); }

template <typename Operand>
void multiply_packed(Matrix left, const float* panel, Matrix out, Shape shape, bool add, Bounded upcoming) {
  const Product product{shape, left.data, left.stride, 1, panel, round_up(shape.columns, kLanes),
                        out,   add,       upcoming};
  multiply_from<Operand, true, kWideTileRows, kTileVecs>(product, 0);
}

template <typename Operand>
void multiply(const Team& team, Factor left, Factor right, Matrix out, Shape shape, bool add) {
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
        multiply_packed<Operand>(block, panel, out.from(rows.begin, columns.begin),
                                 {size_of(rows), size_of(columns), size_of(depth)}, add || depth.begin,
                                 right.block(next, depth));
      });
    });
  });
}

template void multiply_packed<float>(Matrix, const float*, Matrix, Shape, bool, Bounded);
template void multiply<float>(const Team&, Factor, Factor, Matrix, Shape, bool);
#ifdef __AVX512BF16__
template void multiply_packed<Bf16Pair>(Matrix, const float*, Matrix, Shape, bool, Bounded);
template void multiply<Bf16Pair>(const Team&, Factor, Factor, Matrix, Shape, bool);
#endif

}  // namespace gaitfast::GAITFAST_ISA

template <>
void gaitfast::multiply_matrices<gaitfast::kIsa>(const MatrixProduct& p, int threads) {
  using namespace GAITFAST_ISA;
  const Factor left = p.left_is_transposed ? Factor{{p.left, p.rows}, Depth::down_columns}
                                           : Factor{{p.left, p.depth}, Depth::along_rows};
  const Factor right = p.right_is_transposed ? Factor{{p.right, p.depth}, Depth::along_rows}
                                             : Factor{{p.right, p.columns}, Depth::down_columns};
  void (*kernel)(const Team&, Factor, Factor, Matrix, Shape, bool) = multiply<float>;
#ifdef __AVX512BF16__
  if (p.allow_bfloat16) kernel = multiply<Bf16Pair>;
#endif
  Team::run(threads, {0, kProductFloats}, [&](const Team& team) {
    kernel(team, left, right, {p.out, p.columns}, {p.rows, p.columns, p.depth}, false);
  });
}
