#include "binding.h"
#include "matmul/matmul.h"

void gaitfast::bind_matmul(py::module_& module) {
  module.def(
      "matmul",
      [](Runtime runtime, int64_t rows, int64_t columns, int64_t depth, Address left, Address right,
         Address out, bool left_is_transposed, bool right_is_transposed, bool allow_bfloat16) {
        const MatrixProduct product{rows,
                                    columns,
                                    depth,
                                    pointer<float>(left),
                                    pointer<float>(right),
                                    pointer<float>(out),
                                    left_is_transposed,
                                    right_is_transposed,
                                    allow_bfloat16};
        dispatch(runtime.isa, [&](auto tag) { multiply_matrices<tag.value>(product, runtime.threads); });
      },
      ReleaseGil());
}
