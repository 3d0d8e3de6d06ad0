#include "conv/cpu/products.h"

namespace gaitfast::GAITFAST_ISA {
namespace {

constexpr int kLine = 64;          // bytes
constexpr int kTilesAhead = 2048;  // bytes

// One point's product over one sweep of the depth.
template <typename Operand>
struct Sweep {
  PointWeights point;
  int64_t groups;
  const float* taps;
  Operand* evaluated;
  int64_t evaluated_stride;  // between groups; 0 where nothing reads them again
  int64_t sums_stride;       // between vectors
  bool adds;
  const char* upcoming;  // weights to prefetch
  int upcoming_lines;    // for each group
};

template <int Terms>
GAITFAST_INLINE Vec evaluate(const float* taps, int64_t step, Vec near, Vec far) {
  if constexpr (Terms == 1) return load(taps);
  if constexpr (Terms == 2) return load(taps) + near * load(taps + step);
  const auto pair = [&](const float* first) { return load(first) + near * load(first + kTapFloats); };
  return pair(taps) + far * pair(taps + 2 * kTapFloats);
}

template <int Terms>
GAITFAST_INLINE void evaluate_into(float* to, const float* taps, int64_t step, Vec near, Vec far) {
  const Vec left = evaluate<Terms>(taps, step, near, far),
            right = evaluate<Terms>(taps + kLanes, step, near, far);
  store(to, left);
  store(to + kLanes, right);
}

#ifdef __AVX512BF16__
template <int Terms>
GAITFAST_INLINE void evaluate_into(Bf16Pair* to, const float* taps, int64_t step, Vec near, Vec far) {
  const IntVec interleaved =
      IntVec{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001 + (16 << 16);
  const auto pairs = [&](const float* even) {
    const __m512bh both = _mm512_cvtne2ps_pbh(evaluate<Terms>(even + kPanel, step, near, far),
                                              evaluate<Terms>(even, step, near, far));
    return _mm512_permutexvar_epi16((__m512i)interleaved, (__m512i)both);
  };
  const __m512i left = pairs(taps), right = pairs(taps + kLanes);
  _mm512_storeu_si512(to, left);
  _mm512_storeu_si512(to + kLanes, right);
}
#endif

// With no Terms, the weights are already evaluated.
template <int Rows, int Terms, typename Operand>
__attribute__((noinline)) void multiply_block(Sweep<Operand>& sweep, const Operand* tiles, float* sums) {
  constexpr int kSteps = kPerVec<Operand>;
  const Vec near = splat(sweep.point.near), far = splat(sweep.point.far);
  const int64_t step = sweep.point.step * kTapFloats, evaluated_stride = sweep.evaluated_stride;
  const float* taps = sweep.taps + sweep.point.first * kTapFloats;
  const char* upcoming = sweep.upcoming;
  const int upcoming_lines = sweep.upcoming_lines;
  Operand* evaluated = sweep.evaluated;
  Tile<Rows, kPanelVecs> tile;
  for (int64_t groups = sweep.groups; groups; --groups) {
    for (int line = 0; line < upcoming_lines; ++line, upcoming += kLine) __builtin_prefetch(upcoming, 0, 2);
#pragma GCC unroll 2
    for (int64_t k = 0; k < kSteps; ++k) {
      __builtin_prefetch(reinterpret_cast<const char*>(tiles + (k & ~1) * kTileRows) + kTilesAhead);
      Operand* weights = evaluated + k * kPanel;
      if constexpr (Terms) evaluate_into<Terms>(weights, taps + k * (kTapFloats / kSteps), step, near, far);
      tile.accumulate(1, tiles + k, kSteps, 0, weights, 0);
    }
    tiles += kTileRows * kSteps;
    taps += kGroupFloats;
    evaluated += evaluated_stride;
  }
  sweep.upcoming = upcoming;
  const int64_t stride = sweep.sums_stride;
  const bool adds = sweep.adds;
#pragma GCC unroll 16
  for (int i = 0; i < Rows * kPanelVecs; ++i, sums += stride) {
    const Vec sum = tile.sums[i / kPanelVecs][i % kPanelVecs];
    store(sums, adds ? load(sums) + sum : sum);
  }
}

template <int Rows, typename Operand>
void multiply_rows(Sweep<Operand>& sweep, bool is_first, const Operand* tiles, float* sums) {
  if (!is_first) return multiply_block<Rows, 0>(sweep, tiles, sums);
  if (sweep.point.terms == 1) return multiply_block<Rows, 1>(sweep, tiles, sums);
  if (sweep.point.terms == 2) return multiply_block<Rows, 2>(sweep, tiles, sums);
  multiply_block<Rows, 4>(sweep, tiles, sums);
}

}  // namespace

template <typename Operand>
void multiply_panel(const TileRows<Operand>& tiles, const float* panel, const PointWeights* points, int count,
                    float* evaluated, float* sums) {
  const int64_t blocks = ceil_div(tiles.rows, kTileRows);
  Sweep<Operand> sweep;
  sweep.evaluated = reinterpret_cast<Operand*>(evaluated);
  sweep.evaluated_stride = blocks > 1 ? kPerVec<Operand> * kPanel : 0;
  sweep.sums_stride = count * kLanes;
  sweep.upcoming_lines = ceil_div(kGroupFloats * sizeof(float) / kLine, count * blocks);
  for (int64_t group = 0; group < tiles.groups; group += kGroupsPerSweep) {
    sweep.groups = min<int64_t>(kGroupsPerSweep, tiles.groups - group);
    sweep.taps = panel + group * kGroupFloats;
    sweep.upcoming = reinterpret_cast<const char*>(sweep.taps + sweep.groups * kGroupFloats);
    sweep.adds = group > 0;
    for (int point = 0; point < count; ++point) {
      sweep.point = points[point];
      for (int64_t row = 0; row < tiles.rows; row += kTileRows) {
        const Operand* from = tiles.at(row, group) + point * tiles.point_stride();
        float* to = sums + (row * kPanelVecs * count + point) * kLanes;
        if (tiles.rows - row > kTileRows / 2) {
          multiply_rows<kTileRows>(sweep, row == 0, from, to);
        } else {
          multiply_rows<kTileRows / 2>(sweep, row == 0, from, to);
        }
      }
    }
  }
}

template <typename Operand>
void multiply_tiles(const Operand* coarse, const Operand* fine, int64_t depth, int64_t stride, int count,
                    float* sums) {
  for (int point = 0; point < count; ++point, coarse += stride, fine += kPanelVecs * stride) {
    for (int channel = 0; channel < kLanes; channel += kGradientRows) {
      Tile<kGradientRows, kPanelVecs> tile;
      for (int64_t k = 0; k < depth; ++k) {
        __builtin_prefetch(coarse + stride + k * kLanes);
        tile.accumulate(1, coarse + k * kLanes + channel, 1, 0, fine + k * kPanel, 0);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kGradientRows * kPanelVecs; ++i) {
        store(sums + ((channel * kPanelVecs + i) * count + point) * kLanes,
              tile.sums[i / kPanelVecs][i % kPanelVecs]);
      }
    }
  }
}

template void multiply_panel(const TileRows<float>&, const float*, const PointWeights*, int, float*, float*);
template void multiply_tiles(const float*, const float*, int64_t, int64_t, int, float*);
#ifdef __AVX512BF16__
template void multiply_panel(const TileRows<Bf16Pair>&, const float*, const PointWeights*, int, float*,
                             float*);
template void multiply_tiles(const Bf16Pair*, const Bf16Pair*, int64_t, int64_t, int, float*);
#endif

}  // namespace gaitfast::GAITFAST_ISA
