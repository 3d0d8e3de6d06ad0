#include "conv/batch.h"
#include "conv/cpu/lanes.h"
#include "simd/transpose.h"

namespace gaitfast {

using namespace GAITFAST_ISA;

template <>
void transpose_rows<kIsa>(const float* from, int64_t rows, int64_t columns, Range range, float* to) {
  for (int64_t row = range.begin; row < range.end; row += kLanes) {
    const ChannelLanes down(row, range.end);
    for (int64_t column = 0; column < columns; column += kLanes) {
      const ChannelLanes across(column, columns);
      Vec square[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i)
        square[i] = i < down.count ? across.read(from + (row + i) * columns) : Vec{};
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        if (i < across.count) down.write(to + (column + i) * rows, square[i]);
      }
    }
  }
}

}  // namespace gaitfast
