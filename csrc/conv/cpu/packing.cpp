#include "conv/cpu/packing.h"

#include <utility>

namespace gaitfast::GAITFAST_ISA {
namespace {

template <int First, int... Lane>
GAITFAST_INLINE Vec interleave(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * kLanes)...);
#else
  return __builtin_shuffle(a, b, IntVec{(First + Lane / 2 + Lane % 2 * kLanes)...});
#endif
}

// log₂(kLanes) perfect shuffles.
GAITFAST_INLINE void transpose(Vec (&rows)[kLanes]) {
  constexpr int kHalf = kLanes / 2;
#pragma GCC unroll 4
  for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    Vec next[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kHalf; ++i) {
      next[2 * i] = interleave<0>(rows[i], rows[i + kHalf], std::make_integer_sequence<int, kLanes>{});
      next[2 * i + 1] =
          interleave<kHalf>(rows[i], rows[i + kHalf], std::make_integer_sequence<int, kLanes>{});
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
}

int64_t packed_offset(const WeightStrip& strip, int64_t k) {
  return k / kLanes * strip.group_stride + k % kLanes * kPanel;
}

}  // namespace

void pack_strip(const WeightStrip& strip, const float* weight, float* packed) {
  for (int64_t k = 0; k < round_up(strip.depth, kLanes); ++k) {
    const int columns = k < strip.depth ? strip.columns : 0;
    float* to = packed + packed_offset(strip, k);
    for (int tap = 0; tap < kTaps; tap += kLanes) {
      Vec block[kLanes];
#pragma GCC unroll 16
      for (int n = 0; n < kLanes; ++n) {
        block[n] =
            n < columns ? load(weight + k * strip.depth_stride + n * strip.column_stride + tap) : Vec{};
      }
      transpose(block);
#pragma GCC unroll 16
      for (int t = 0; t < kLanes; ++t) store(to + strip.offsets[tap + t], block[t]);
    }
  }
}

void unpack_strip(const WeightStrip& strip, const float* packed, float* weight) {
  for (int64_t k = 0; k < strip.depth; ++k) {
    const float* from = packed + packed_offset(strip, k);
    for (int tap = 0; tap < kTaps; tap += kLanes) {
      Vec block[kLanes];
#pragma GCC unroll 16
      for (int t = 0; t < kLanes; ++t) block[t] = load(from + strip.offsets[tap + t]);
      transpose(block);
#pragma GCC unroll 16
      for (int n = 0; n < kLanes; ++n) {
        if (n < strip.columns)
          store(weight + k * strip.depth_stride + n * strip.column_stride + tap, block[n]);
      }
    }
  }
}

}  // namespace gaitfast::GAITFAST_ISA
