// Run-time choice between the copies of a kernel, one for each instruction set.
#pragma once

#include <type_traits>

namespace gaitfast {

enum class Isa { portable, avx2, avx512, avx512bf16 };

// How to run one call. OpenMP's own thread count is per thread, so it is never consulted.
struct Runtime {
  Isa isa;
  int threads;
};

bool is_supported(Isa isa);

// Calls `kernel(tag)`, where `tag.value` is `isa` as a constant expression.
template <typename Kernel>
auto dispatch([[maybe_unused]] Isa isa, Kernel&& kernel) {
#ifdef __x86_64__
  if (isa == Isa::avx512bf16) return kernel(std::integral_constant<Isa, Isa::avx512bf16>{});
  if (isa == Isa::avx512) return kernel(std::integral_constant<Isa, Isa::avx512>{});
  if (isa == Isa::avx2) return kernel(std::integral_constant<Isa, Isa::avx2>{});
#endif
  return kernel(std::integral_constant<Isa, Isa::portable>{});
}

#ifdef GAITFAST_ISA
// The instruction set of this object. Its inline code lives in `namespace GAITFAST_ISA`, so that the linker
// can't hand one set's copy to another.
constexpr Isa kIsa = Isa::GAITFAST_ISA;
#endif

}  // namespace gaitfast
