// The matrix products of tiled convolutions, one for each Toom-Cook point. A row is a tile.
//
// Evaluated weights would be up to 6.25 times larger than the taps, and reading them would take longer than
// multiplying. So the first block of rows evaluates them in registers and leaves them in cache for the rest.
#pragma once

#include "simd/gemm.h"

namespace gaitfast::GAITFAST_ISA {

constexpr int kParities = 4, kParityTaps = 4;  // 2×2 of each

// The depth is cut into groups of kLanes. A group of one panel's weights is [tap][kLanes][kPanel].
constexpr int kTapFloats = kLanes * kPanel;
constexpr int kGroupFloats = kParityTaps * kTapFloats;

// How many operands hold one vector of numbers.
template <typename Operand>
constexpr int kPerVec = std::is_same_v<Operand, float> ? kLanes : kLanes / 2;

// A sweep is a part of the depth whose taps stay in the first-level cache while every point uses them.
constexpr int kSweepGroups = 64 / kLanes;

// The weight at one point is (w[first] + near · w[first + step]) + far · (w[2] + near · w[3]), cut short
// after `terms` of them: 1, 2 or 4.
struct PointWeights {
  int terms, first, step;
  float near, far;
};

// Evaluated tiles in the order they are read: [sweep][point][block of rows][group][row][kLanes].
template <typename Operand>
struct TileRows {
  Operand* data;
  int64_t rows, groups;

  // The products work on half blocks.
  int64_t padded_rows() const { return round_up(rows, kTileRows / 2); }
  int64_t sweep_groups() const { return min<int64_t>(groups, kSweepGroups); }
  int64_t block_stride() const { return sweep_groups() * kTileRows * kPerVec<Operand>; }
  // One more cache line keeps the points out of each other's cache sets.
  int64_t point_stride() const { return ceil_div(rows, kTileRows) * block_stride() + 16; }
  int64_t size(int points) const { return ceil_div(groups, kSweepGroups) * points * point_stride(); }

  // At the first point.
  Operand* at(uint64_t row, uint64_t group, int points) const {
    return data + group / kSweepGroups * points * point_stride() + row / kTileRows * block_stride() +
           (group % kSweepGroups * kTileRows + row % kTileRows) * kPerVec<Operand>;
  }
};

// Between the points of a panel's sums.
constexpr int64_t sums_stride(int64_t rows) { return round_up(rows, kTileRows / 2) * kPanel + 16; }

struct Panel {
  const float* taps;  // group by group; what follows them is prefetched
  int vecs;           // that have any columns
  int64_t run;        // the depth is runs of this many channels, each padded to whole groups
};

// sums[point][row][kPanel] = tiles[point] · panel[point].
template <typename Operand>
void multiply_panel(const TileRows<Operand>& tiles, const Panel& panel, const PointWeights* points, int count,
                    float* sums);

// For the weight gradient, the depth runs over tiles and a block's rows are coarse channels.
constexpr int kGradientRows = kTileRows == 8 && kLanes >= 8 ? 8 : 4;

// sums[channel][vector][point][kLanes] = Σ_k coarse[point][k][channel] · fine[point][k][kPanel], where
// `coarse` has room for kLanes channels. `stride` is between the points of `coarse`; those of `fine` are
// kPanelVecs times as far.
template <typename Operand>
void multiply_tiles(const Operand* coarse, const Operand* fine, int channels, int64_t depth, int64_t stride,
                    int count, float* sums);

GAITFAST_INLINE void store_operands(float* to, Vec v) { store(to, v); }

// Stores row `row` of a matrix whose rows are `stride` apart, for a product whose depth runs over the rows.
GAITFAST_INLINE void store_along_depth(float* matrix, int64_t row, int64_t stride, Vec v) {
  store(matrix + row * stride, v);
}

#ifdef __AVX512BF16__
GAITFAST_INLINE void store_operands(Bf16Pair* to, Vec v) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), (__m256i)_mm512_cvtneps_pbh(v));
}

// An even row also clears the odd row after it.
GAITFAST_INLINE void store_along_depth(Bf16Pair* matrix, int64_t row, int64_t stride, Vec v) {
  Bf16Pair* to = matrix + row / 2 * stride;
  using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
  const IntVec low = __builtin_convertvector((Halves)_mm512_cvtneps_pbh(v), IntVec);
  _mm512_storeu_si512(to, (__m512i)(row % 2 ? (IntVec)_mm512_loadu_si512(to) | low << 16 : low));
}
#endif

}  // namespace gaitfast::GAITFAST_ISA
