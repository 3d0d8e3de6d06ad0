// The register tile under every matrix product.
#pragma once

#include "simd/vec.h"

namespace gaitfast::GAITFAST_ISA {

// Two bfloat16 neighbours along a product's depth, the earlier in the low half.
struct Bf16Pair {
  uint32_t bits;
};

GAITFAST_INLINE Vec multiply_add(Vec sum, const float* a, const float* b) { return sum + *a * load(b); }

#ifdef __AVX512BF16__
GAITFAST_INLINE Vec multiply_add(Vec sum, const Bf16Pair* a, const Bf16Pair* b) {
  return _mm512_dpbf16_ps(sum, (__m512bh)_mm512_set1_epi32(a->bits), (__m512bh)_mm512_loadu_si512(b));
}
#endif

// The convolutions' tile: as many rows of two vectors as leave room for operands.
constexpr int kTileRows = kRegisters == 32 ? 8 : 6;
constexpr int kPanelVecs = 2;
constexpr int kPanel = kPanelVecs * kLanes;

// Rows × (Vecs · kLanes) sums. They stay in registers if Rows · Vecs + Vecs + 1 <= kRegisters, and hide the
// latency of two multiply-add units from about 10 sums up.
template <int Rows, int Vecs>
struct Tile {
  Vec sums[Rows][Vecs] = {};

  // sums[r][n] += Σ_k a[r · a_row + k · a_step] · b[k · b_step + n], for float or Bf16Pair operands.
  template <typename Operand>
  GAITFAST_INLINE void accumulate(int64_t depth, const Operand* a, int64_t a_row, int64_t a_step,
                                  const Operand* b, int64_t b_step) {
    for (int64_t k = 0; k < depth; ++k, a += a_step, b += b_step) {
#pragma GCC unroll 32
      for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 32
        for (int v = 0; v < Vecs; ++v) sums[r][v] = multiply_add(sums[r][v], a + r * a_row, b + v * kLanes);
      }
    }
  }
};

}  // namespace gaitfast::GAITFAST_ISA
