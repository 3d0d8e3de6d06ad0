// What decides whose bfloat16 products are fastest on this processor.
#pragma once

namespace gaitfast {

// Intel's matrix unit, which PyTorch uses and our kernels don't.
bool has_amx();

// Whether AVX-512 multiplies bfloat16 faster than float32. AMD's does; Intel's issues half as many per cycle.
bool has_fast_bfloat16();

}  // namespace gaitfast
