// Langevin chains on a latent that several generators share.
#pragma once

#include <vector>

#include "langevin/ends.h"

namespace gaitfast {

struct GeneratorLayer {
  const float* weight;  // [channels of the layer before][channels][4][4]
  int64_t channels;
  Activation activation;  // in the last layer, only `shift`
};

struct View {
  std::vector<GeneratorLayer> layers;
  int64_t height, width;  // of the first layer's image
  bool is_dense;  // the first layer is laid out as a Dense. Otherwise it is a Projection, and makes 4×4.
  Squash squash;
  Images targets, mask;  // an image for each chain; `mask.data` may be null
};

struct Chains {
  float* z;  // [count][components], advanced in place
  const int64_t* ids;
  int64_t count, components;
  int64_t seed, first_step, steps;
  double step_size, sigma, noise;
  bool allow_bfloat16;
};

// Between two steps, about ten times a second, it calls `pause` outside any parallel region. That may throw.
void run_chains(Runtime runtime, const std::vector<View>& views, const Chains& chains, void (*pause)());

}  // namespace gaitfast
