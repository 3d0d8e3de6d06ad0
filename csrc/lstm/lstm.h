// The LSTM's arguments and its kernel.
#pragma once

#include <cstdint>

#include "simd/dispatch.h"

namespace gaitfast::lstm {

// Clips that go through the network together, longest first. Their frames are the rows of every activation,
// step after step, so padding takes no row.
struct Wave {
  int64_t clips, steps;
  const int64_t* members;  // [clips], their places in the batch
  const int64_t* lengths;  // [clips]
  const int64_t* starts;   // [steps + 2], each step's first row; the last two both count the rows
};

// A layer's parameters or their gradients. Gates are in PyTorch's order: input, forget, candidate, output.
struct Layer {
  float *weight_ih, *weight_hh;  // [4 · hidden, inputs or hidden], [4 · hidden, hidden]
  float *bias_ih, *bias_hh;      // [4 · hidden]
};

// Everything that has a gradient.
struct Variables {
  float* features;  // [clips, frames, inputs]
  const Layer* layers;
  float *classifier_weight, *classifier_bias;  // [classes, hidden], [classes]
};

// Arrays are contiguous, no size is zero but `classes`, and lengths and labels have been checked.
struct Args {
  int64_t clips, frames, inputs, hidden, layers, classes;
  bool in_bfloat16;   // the products' operands, where the instruction set has that type
  const Wave* waves;  // none has more clips or rows than the first
  int64_t wave_count;

  const float* dropout;  // [layers − 1, frames, clips, hidden], factors of the later layers' inputs; or null

  Variables values;     // only read
  Variables gradients;  // overwritten, unless `features` is null

  // One of three jobs. With `classes`, the identity loss:
  const int64_t* labels;      // [clips]
  const float* step_weights;  // [clips, frames], or null for t²
  float* loss;
  // The gait feature:
  float* feature;  // [clips, hidden]
  // Or the gradients for the gait feature's:
  const float* feature_gradient;  // [clips, hidden]
};

template <Isa>
void run(const Args& args, int threads);

}  // namespace gaitfast::lstm
