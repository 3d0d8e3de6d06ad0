// The two ends of a generator, which the convolution engine doesn't cover.
#pragma once

#include "conv/engine.h"

namespace gaitfast {

// The first layer: a dense map from the latent to a 4×4 image, with weights [components][channels][4][4].
struct Projection {
  int64_t components, channels;

  // Enough for either direction and any vector width.
  int64_t packed_floats() const {
    return kTaps * ((components + 31) / 32 * 32) * ((channels + 31) / 32 * 32);
  }
};

// A whole team calls each of these three, and they end with a barrier.
template <Isa>
void pack_projection(const Projection&, const Team&, const float* weight, Direction, float* packed);

// From `z` [chains][components] to `image` [chains][16 pixels][channels].
template <Isa>
void project_up(const Projection&, const Team&, const float* packed, int64_t chains, const float* z,
                float* image);

// From `image` to each pixel's share of the gradient, `shares` [16 pixels][chains][components].
template <Isa>
void project_down(const Projection&, const Team&, const float* packed, int64_t chains, const float* image,
                  float* shares);

// A first layer that makes an image of any size. Its activation's vectors have a value for each feature.
struct Dense {
  int64_t components, features;  // a feature is a [pixel][channel]
  const float* weight;           // [features][components]
  Activation activation;
};

// What these two need of a thread's own memory. A whole team calls them, and they end with a barrier.
template <Isa>
int64_t dense_own_floats();

// From `z` to `sums`, and with the activation to `image`: both [chains][features].
template <Isa>
void dense_up(const Dense&, const Team&, int64_t chains, float* z, float* sums, float* image);

// From the gradient of `image` to that of z. It uses up the `sums`.
template <Isa>
void dense_down(const Dense&, const Team&, int64_t chains, const float* image, float* sums, float* z);

enum class Squash { none, sigmoid, tanh };

// Rows of one image, which holds the last layer's output without its bias.
struct Residual {
  Images image, target, mask;  // `mask.data` may be null
  int64_t channels, width;
  Range rows;
  const float* bias;  // or null
  Squash squash;
  float precision;  // 1 / σ²
};

// Replaces the image with the energy's gradient.
template <Isa>
void differentiate(const Residual&);

}  // namespace gaitfast
