// Transposition of a square of vectors.
#pragma once

#include "simd/vec.h"

namespace gaitfast::GAITFAST_ISA {

// low, high = a0 b0 a1 b1 ...
GAITFAST_INLINE void interleave(Vec a, Vec b, Vec& low, Vec& high) {
#if defined(__AVX512F__)
  constexpr IntVec order{0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
  low = _mm512_permutex2var_ps(a, (__m512i)order, b);
  high = _mm512_permutex2var_ps(a, (__m512i)(order + 8), b);
#elif defined(__AVX2__)
  const Vec first = _mm256_unpacklo_ps(a, b), second = _mm256_unpackhi_ps(a, b);
  low = _mm256_permute2f128_ps(first, second, 0x20);
  high = _mm256_permute2f128_ps(first, second, 0x31);
#else
  low = Vec{a[0], b[0], a[1], b[1]};
  high = Vec{a[2], b[2], a[3], b[3]};
#endif
}

GAITFAST_INLINE void transpose(Vec (&square)[kLanes]) {
#pragma GCC unroll 4
  for (int round = 0; 1 << round < kLanes; ++round) {
    Vec next[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      interleave(square[i], square[i + kLanes / 2], next[2 * i], next[2 * i + 1]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = next[i];
  }
}

}  // namespace gaitfast::GAITFAST_ISA
