// Transposition of a square of vectors.
#pragma once

#include "simd/vec.h"

namespace gaitfast::GAITFAST_ISA {

// Within each group of four lanes, a and b become a0 b0 a1 b1 and a2 b2 a3 b3.
GAITFAST_INLINE void interleave_lanes(Vec& a, Vec& b) {
#if defined(__AVX512F__)
  const Vec low = _mm512_maskz_unpacklo_ps(-1, a, b), high = _mm512_maskz_unpackhi_ps(-1, a, b);
#elif defined(__AVX2__)
  const Vec low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
#else
  const Vec low{a[0], b[0], a[1], b[1]}, high{a[2], b[2], a[3], b[3]};
#endif
  a = low, b = high;
}

// Of the groups of four lanes in a and b, a gets the even ones and b the odd ones.
GAITFAST_INLINE void separate_groups([[maybe_unused]] Vec& a, [[maybe_unused]] Vec& b) {
#if defined(__AVX512F__)
  const Vec even = _mm512_maskz_shuffle_f32x4(-1, a, b, 0x88),
            odd = _mm512_maskz_shuffle_f32x4(-1, a, b, 0xdd);
  a = even, b = odd;
#elif defined(__AVX2__)
  const Vec even = _mm256_permute2f128_ps(a, b, 0x20), odd = _mm256_permute2f128_ps(a, b, 0x31);
  a = even, b = odd;
#endif
}

// First each 4 × 4 block, then the blocks.
GAITFAST_INLINE void transpose(Vec (&square)[kLanes]) {
#pragma GCC unroll 4
  for (int i = 0; i < kLanes; i += 4) {
    interleave_lanes(square[i], square[i + 2]), interleave_lanes(square[i + 1], square[i + 3]);
    interleave_lanes(square[i], square[i + 1]), interleave_lanes(square[i + 2], square[i + 3]);
  }
#pragma GCC unroll 2
  for (int distance = 4; distance < kLanes; distance *= 2) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      if (!(i & distance)) separate_groups(square[i], square[i | distance]);
    }
  }
}

}  // namespace gaitfast::GAITFAST_ISA
