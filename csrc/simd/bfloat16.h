// Rounding of floats to bfloat16, on the instruction set that multiplies them. Results are 32 values' bits.
#pragma once

#include "simd/vec.h"

#ifdef __AVX512BF16__
namespace gaitfast::GAITFAST_ISA {

// The values of `first`, then those of `second`.
GAITFAST_INLINE Vec to_bfloat16(Vec first, Vec second) { return (Vec)_mm512_cvtne2ps_pbh(second, first); }

// Each lane holds its value of `low` in its low half, and that of `high` in its high half.
GAITFAST_INLINE Vec to_bfloat16_pairs(Vec low, Vec high) {
  constexpr IntVec lanes{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return (Vec)_mm512_permutexvar_epi16((__m512i)(lanes | (lanes + 16) << 16),
                                       (__m512i)to_bfloat16(low, high));
}

}  // namespace gaitfast::GAITFAST_ISA
#endif
