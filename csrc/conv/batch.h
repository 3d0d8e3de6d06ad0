// Runs the engine on a whole batch, in either of PyTorch's memory formats.
#pragma once

#include "conv/engine.h"

namespace gaitfast {

// Dense images: [images][channels][rows][columns] if planar, else channels last.
struct Batch {
  float* data;
  bool is_planar;
};

struct ConvCall {
  ConvShape shape;
  int64_t images;
  Batch coarse, fine;
  bool allow_bfloat16;
};

// Writes `fine` going up, and `coarse` going down. `bias` and the coarse images' `activation` may be null.
void convolve(Runtime runtime, const ConvCall& call, Direction direction, const float* weight,
              const float* bias, const Activation* activation);

// Reads both `coarse` and `fine`: one is the input, and the other the output's gradient.
void weight_gradient(Runtime runtime, const ConvCall& call, float* gradient);

// to[column][row] = from[row][column], for the rows in `range`.
template <Isa>
void transpose_rows(const float* from, int64_t rows, int64_t columns, Range range, float* to);

}  // namespace gaitfast
