#include "matmul/matmul.h"

#include "lstm/cpu/product.h"

template <>
void gaitfast::multiply_matrices<gaitfast::kIsa>(const MatrixProduct& p, int threads) {
  using namespace GAITFAST_ISA;
  const Factor left = p.left_is_transposed ? Factor{{p.left, p.rows}, Depth::down_columns}
                                           : Factor{{p.left, p.depth}, Depth::along_rows};
  const Factor right = p.right_is_transposed ? Factor{{p.right, p.depth}, Depth::along_rows}
                                             : Factor{{p.right, p.columns}, Depth::down_columns};
  auto kernel = multiply<float>;
#ifdef __AVX512BF16__
  if (p.allow_bfloat16) kernel = multiply<Bf16Pair>;
#endif
  Team::run(threads, {0, kProductFloats}, [&](const Team& team) {
    kernel(team, left, right, {p.out, p.columns}, {p.rows, p.columns, p.depth}, false);
  });
}
