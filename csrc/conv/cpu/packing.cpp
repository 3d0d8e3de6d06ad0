#include "conv/cpu/packing.h"

#include "simd/transpose.h"

namespace gaitfast::GAITFAST_ISA {
namespace {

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
