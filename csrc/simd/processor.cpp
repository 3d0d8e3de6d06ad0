#include "simd/processor.h"

#include "simd/dispatch.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace gaitfast {

#ifdef __x86_64__
bool has_amx() {
  constexpr unsigned kAmxBfloat16 = 1u << 22;
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & kAmxBfloat16);
}

bool has_fast_bfloat16() { return is_supported(Isa::avx512bf16) && __builtin_cpu_is("amd"); }
#else
bool has_amx() { return false; }
bool has_fast_bfloat16() { return false; }
#endif

}  // namespace gaitfast
