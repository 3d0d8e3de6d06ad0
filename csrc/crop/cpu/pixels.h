// Loads of kLanes neighbouring pixels or mask values as floats. None reads a byte beyond them.
#pragma once

#include "crop/sampling.h"
#include "simd/vec.h"

namespace gaitfast::GAITFAST_ISA {

GAITFAST_INLINE Vec to_float(IntVec v) { return __builtin_convertvector(v, Vec); }

// The first `count` lanes from elements that lie `stride` apart.
template <typename Element>
GAITFAST_INLINE Vec gather(const Element* from, int64_t stride, int count) {
  if (stride == 0) return splat(from->read());
  float values[kLanes] = {};
  for (int lane = 0; lane < count; ++lane) values[lane] = from[lane * stride].read();
  return load(values);
}

GAITFAST_INLINE IntVec widen(const uint8_t* from) {
#if defined(__AVX512F__)
  return (IntVec)_mm512_maskz_cvtepu8_epi32(-1, _mm_loadu_si128((const __m128i*)from));
#elif defined(__AVX2__)
  return (IntVec)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)from));
#else
  return IntVec{from[0], from[1], from[2], from[3]};
#endif
}

GAITFAST_INLINE IntVec widen(const uint16_t* from) {
#if defined(__AVX512F__)
  return (IntVec)_mm512_maskz_cvtepu16_epi32(-1, _mm256_loadu_si256((const __m256i*)from));
#elif defined(__AVX2__)
  return (IntVec)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from));
#else
  return IntVec{from[0], from[1], from[2], from[3]};
#endif
}

GAITFAST_INLINE Vec read(const crop::Float32* from) { return load(&from->value); }
GAITFAST_INLINE Vec read(const crop::Byte* from) { return to_float(widen(&from->value)); }
GAITFAST_INLINE Vec read(const crop::Boolean* from) { return widen(&from->value) > 0 ? splat(1.f) : Vec{}; }
GAITFAST_INLINE Vec read(const crop::Bfloat16* from) { return (Vec)(widen(&from->bits) << 16); }

GAITFAST_INLINE Vec read(const crop::Float64* from) {
  typedef double Doubles __attribute__((vector_size(8 * kLanes), aligned(8), may_alias));
  return __builtin_convertvector(*reinterpret_cast<const Doubles*>(from), Vec);
}

GAITFAST_INLINE Vec read(const crop::Float16* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(-1, _mm256_loadu_si256((const __m256i*)from));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from));
#else
  return Vec{from[0].read(), from[1].read(), from[2].read(), from[3].read()};
#endif
}

GAITFAST_INLINE void read_pixels(const crop::Byte* from, Vec (&channels)[1]) { channels[0] = read(from); }

// Separates the channels of packed pixels. A byte shuffle works within 16 bytes, so each 16 first get 4
// pixels.
GAITFAST_INLINE void read_pixels(const crop::Byte* pixels, Vec (&channels)[3]) {
  const uint8_t* from = &pixels->value;
  [[maybe_unused]] constexpr int32_t kZeroAbove = int32_t(0x80808000);
#if defined(__AVX512F__)
  constexpr IntVec words{0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 16, 0, 17, 18, 19, 0};
  constexpr IntVec starts{0, 3, 6, 9, 0, 3, 6, 9, 0, 3, 6, 9, 0, 3, 6, 9};
  const __m512i bytes = _mm512_permutex2var_epi32(
      _mm512_castsi256_si512(_mm256_loadu_si256((const __m256i*)from)), (__m512i)words,
      _mm512_castsi128_si512(_mm_loadu_si128((const __m128i*)(from + 32))));
  for (int c = 0; c < 3; ++c) {
    channels[c] = to_float((IntVec)_mm512_shuffle_epi8(bytes, (__m512i)(starts + (kZeroAbove + c))));
  }
#elif defined(__AVX2__)
  constexpr IntVec starts{0, 3, 6, 9, 4, 7, 10, 13};
  const __m256i bytes = _mm256_loadu2_m128i((const __m128i*)(from + 8), (const __m128i*)from);
  for (int c = 0; c < 3; ++c) {
    channels[c] = to_float((IntVec)_mm256_shuffle_epi8(bytes, (__m256i)(starts + (kZeroAbove + c))));
  }
#else
  for (int c = 0; c < 3; ++c) channels[c] = to_float(IntVec{from[c], from[c + 3], from[c + 6], from[c + 9]});
#endif
}

}  // namespace gaitfast::GAITFAST_ISA
