// Langevin's noise, as gaitfast/ops/reference/noise.py defines it.
#pragma once

#include <cmath>
#include <cstdint>

namespace gaitfast {

// One Philox4x32-10 block, then Box-Muller on its first two words.
inline float philox_normal(uint64_t seed, uint64_t chain, uint64_t step, uint64_t component) {
  uint32_t c0 = component + (step >> 32 << 16), c1 = step, c2 = chain, c3 = chain >> 32;
  uint32_t k0 = seed, k1 = seed >> 32;
  for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9, k1 += 0xBB67AE85) {
    const uint64_t p0 = uint64_t{c0} * 0xD2511F53, p2 = uint64_t{c2} * 0xCD9E8D57;
    c0 = (p2 >> 32) ^ c1 ^ k0;
    c1 = p2;
    c2 = (p0 >> 32) ^ c3 ^ k1;
    c3 = p0;
  }
  const auto uniform = [](uint32_t word) { return ((word >> 9) + 0.5f) * 0x1p-23f; };
  return std::sqrt(-2 * std::log(uniform(c0))) * std::cos(6.283185307f * uniform(c1));
}

}  // namespace gaitfast
