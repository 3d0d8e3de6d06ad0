// The product of two float32 matrices, for dense layers.
#pragma once

#include <cstdint>

#include "simd/dispatch.h"

namespace gaitfast {

// out [rows][columns] = left [rows][depth] · right [depth][columns]. A transposed factor is stored by
// columns.
struct MatrixProduct {
  int64_t rows, columns, depth;
  float *left, *right, *out;
  bool left_is_transposed, right_is_transposed;
  bool allow_bfloat16;
};

template <Isa>
void multiply_matrices(const MatrixProduct& product, int threads);

}  // namespace gaitfast
