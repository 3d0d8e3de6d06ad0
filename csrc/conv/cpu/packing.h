// Moves weights between PyTorch's order, where the 16 taps are adjacent, and panels, where channels are.
#pragma once

#include "conv/engine.h"
#include "simd/gemm.h"

namespace gaitfast::GAITFAST_ISA {

// One vector of a product's columns, along its whole depth.
struct WeightStrip {
  int columns;  // the other lanes are packed as zeros
  int64_t depth;
  int64_t column_stride, depth_stride;  // in PyTorch's order

  // A tap at depth k is packed at `offsets[tap] + k / kLanes · group_stride + k % kLanes · kPanel`.
  int64_t offsets[kTaps];
  int64_t group_stride;
};

// Pads the depth with zeros to a multiple of kLanes.
void pack_strip(const WeightStrip& strip, const float* weight, float* packed);
void unpack_strip(const WeightStrip& strip, const float* packed, float* weight);

}  // namespace gaitfast::GAITFAST_ISA
