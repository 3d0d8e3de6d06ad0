#include "conv/cpu/products.h"

namespace gaitfast::GAITFAST_ISA {
namespace {

constexpr int kLine = 64;          // bytes
constexpr int kTilesAhead = 2048;  // bytes

// a + factor · b. A Sign of ±1 stands for the factor: additions have their own units on some processors.
template <int Sign>
GAITFAST_INLINE Vec add(Vec a, Vec factor, Vec b) {
  return Sign == 0 ? a + factor * b : Sign > 0 ? a + b : a - b;
}

template <int Terms, int Sign>
GAITFAST_INLINE Vec evaluate(const float* taps, int64_t step, Vec near, Vec far) {
  if constexpr (Terms == 1) return load(taps);
  if constexpr (Terms == 2) return add<Sign>(load(taps), near, load(taps + step));
  const auto pair = [&](const float* first) {
    return add<Sign>(load(first), near, load(first + kTapFloats));
  };
  return pair(taps) + far * pair(taps + 2 * kTapFloats);
}

// One vector of operands at one step of the depth.
template <int Terms, int Sign>
GAITFAST_INLINE Vec evaluate_operands(float*, const float* taps, int64_t step, Vec near, Vec far) {
  return evaluate<Terms, Sign>(taps, step, near, far);
}

#ifdef __AVX512BF16__
template <int Terms, int Sign>
GAITFAST_INLINE Vec evaluate_operands(Bf16Pair*, const float* taps, int64_t step, Vec near, Vec far) {
  const IntVec interleaved =
      IntVec{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001 + (16 << 16);

  const __m512bh both = _mm512_cvtne2ps_pbh(evaluate<Terms, Sign>(taps + kPanel, step, near, far),
                                            evaluate<Terms, Sign>(taps, step, near, far));
  return (Vec)_mm512_permutexvar_epi16((__m512i)interleaved, (__m512i)both);
}
#endif

// One sweep of one panel.
template <int Vecs, typename Operand>
struct Sweep {
  int64_t groups;
  const int* pairs;  // of steps in each group, without its padding
  const float* taps;
  Operand* evaluated;
  bool adds;
  const char* upcoming;  // weights to prefetch
  int upcoming_lines;    // for each group of each block

  // With no Terms, the weights are already evaluated.
  template <int Rows, int Terms, int Sign = 0>
  GAITFAST_INLINE void multiply_block(const PointWeights& point, const Operand* tiles, float* sums) {
    constexpr int kSteps = kPerVec<Operand>;
    const Vec near = splat(point.near), far = splat(point.far);
    const int64_t step = point.step * kTapFloats;
    Operand* weights = evaluated;
    Tile<Rows, Vecs> tile;
    for (int64_t group = 0; group < groups; ++group) {
      for (int line = 0; line < upcoming_lines; ++line, upcoming += kLine) __builtin_prefetch(upcoming, 0, 2);
      const float* from = taps + group * kGroupFloats + point.first * kTapFloats;
      const Operand* rows = tiles + group * kTileRows * kSteps;
      const char* ahead = reinterpret_cast<const char*>(rows) + kTilesAhead;
#pragma GCC unroll 1
      for (int pair = pairs[group]; pair; --pair, ahead += 2 * kTileRows * sizeof(Operand)) {
        __builtin_prefetch(ahead);
#pragma GCC unroll 2
        for (int k = 0; k < 2; ++k, ++rows, weights += kPanel, from += kTapFloats / kSteps) {
          if constexpr (Terms) {
            Vec operands[Vecs];
            for (int v = 0; v < Vecs; ++v)
              operands[v] = evaluate_operands<Terms, Sign>(weights, from + v * kLanes, step, near, far);
            for (int v = 0; v < Vecs; ++v) __builtin_memcpy(weights + v * kLanes, &operands[v], sizeof(Vec));
          }
          tile.accumulate(1, rows, kSteps, 0, weights, 0);
        }
      }
    }
    const auto at = [&](int i) { return sums + i / Vecs * kPanel + i % Vecs * kLanes; };
    if (adds) {
#pragma GCC unroll 16
      for (int i = 0; i < Rows * Vecs; ++i) tile.sums[i / Vecs][i % Vecs] += load(at(i));
    }
#pragma GCC unroll 16
    for (int i = 0; i < Rows * Vecs; ++i) store(at(i), tile.sums[i / Vecs][i % Vecs]);
  }

  // Only whole blocks have copies for the signs: more code would cost more than it saves.
  template <int Rows, int Terms>
  GAITFAST_INLINE void multiply_signed_block(const PointWeights& point, const Operand* tiles, float* sums) {
    if constexpr (Rows == kTileRows && Vecs == kPanelVecs) {
      if (point.near == 1) return multiply_block<Rows, Terms, 1>(point, tiles, sums);
      if (point.near == -1) return multiply_block<Rows, Terms, -1>(point, tiles, sums);
    }
    multiply_block<Rows, Terms>(point, tiles, sums);
  }

  template <int Rows>
  GAITFAST_INLINE void multiply_first_block(const PointWeights& point, const Operand* tiles, float* sums) {
    if (point.terms == 1) return multiply_block<Rows, 1>(point, tiles, sums);
    if (point.terms == 2) return multiply_signed_block<Rows, 2>(point, tiles, sums);
    multiply_signed_block<Rows, 4>(point, tiles, sums);
  }

  GAITFAST_INLINE void multiply(const PointWeights& point, const Operand* tiles, int64_t rows,
                                int64_t block_stride, float* sums) {
    constexpr int kHalf = kTileRows / 2;
    if (rows <= kHalf) return multiply_first_block<kHalf>(point, tiles, sums);
    multiply_first_block<kTileRows>(point, tiles, sums);
    while (tiles += block_stride, sums += kTileRows * kPanel, (rows -= kTileRows) > kHalf) {
      multiply_block<kTileRows, 0>(point, tiles, sums);
    }
    if (rows > 0) multiply_block<kHalf, 0>(point, tiles, sums);
  }
};

template <int Vecs, typename Operand>
__attribute__((noinline)) void multiply_vecs(const TileRows<Operand>& tiles, const Panel& panel,
                                             const PointWeights* points, int count, float* sums) {
  // A load waits for earlier stores at its offset in any page, so these stores trail the taps' loads.
  alignas(4096) Operand evaluated[kSweepGroups * kPerVec<Operand> * kPanel];
  const int64_t rows = tiles.rows, block_stride = tiles.block_stride(), point_stride = tiles.point_stride();
  const int lines = ceil_div(kGroupFloats * sizeof(float) / kLine, count * ceil_div(rows, kTileRows));
  const Operand* from = tiles.data;
  int64_t left = panel.run;
  for (int64_t group = 0; group < tiles.groups; group += kSweepGroups) {
    const int64_t groups = min<int64_t>(kSweepGroups, tiles.groups - group);
    int pairs[kSweepGroups];
    for (int i = 0; i<groups; ++i, left = left> kLanes ? left - kLanes : panel.run) {
      pairs[i] = ceil_div(min<int64_t>(left, kLanes) * kPerVec<Operand>, 2 * kLanes);
    }
    const float* taps = panel.taps + group * kGroupFloats;
    const auto* upcoming = reinterpret_cast<const char*>(taps + groups * kGroupFloats);
    Sweep<Vecs, Operand> sweep{groups, pairs, taps, evaluated, group > 0, upcoming, lines};
    for (int point = 0; point < count; ++point, from += point_stride) {
      sweep.multiply(points[point], from, rows, block_stride, sums + point * sums_stride(rows));
    }
  }
}

}  // namespace

template <typename Operand>
void multiply_panel(const TileRows<Operand>& tiles, const Panel& panel, const PointWeights* points, int count,
                    float* sums) {
  (panel.vecs == 1 ? multiply_vecs<1, Operand> : multiply_vecs<kPanelVecs, Operand>)(tiles, panel, points,
                                                                                     count, sums);
}

template <typename Operand>
void multiply_tiles(const Operand* coarse, const Operand* fine, int channels, int64_t depth, int64_t stride,
                    int count, float* sums) {
  for (int point = 0; point < count; ++point, coarse += stride, fine += kPanelVecs * stride) {
    for (int channel = 0; channel < channels; channel += kGradientRows) {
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

template void multiply_panel(const TileRows<float>&, const Panel&, const PointWeights*, int, float*);
template void multiply_tiles(const float*, const float*, int, int64_t, int64_t, int, float*);
#ifdef __AVX512BF16__
template void multiply_panel(const TileRows<Bf16Pair>&, const Panel&, const PointWeights*, int, float*);
template void multiply_tiles(const Bf16Pair*, const Bf16Pair*, int, int64_t, int64_t, int, float*);
#endif

}  // namespace gaitfast::GAITFAST_ISA
