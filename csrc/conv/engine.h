// The engine for 4×4 convolutions with stride 2 and padding 1. `up` is the transposed convolution from a
// coarse image to a fine one, and `down` is the convolution back, which is also the gradient of `up`. Both
// take weights [coarse channels][fine channels][4][4].
#pragma once

#include <cstdint>

#include "simd/dispatch.h"
#include "simd/team.h"

namespace gaitfast {

constexpr int kTaps = 16;

// Up to this many fine channels would leave most of a vector empty, so the taps fill it.
constexpr int kThinChannels = 4;

struct ConvShape {
  int64_t coarse_channels, fine_channels;
  int64_t height, width;            // of the coarse image
  int64_t fine_height, fine_width;  // twice that, or one more

  bool is_thin() const { return fine_channels <= kThinChannels; }
  int64_t coarse_floats() const { return height * width * coarse_channels; }
  int64_t fine_floats() const { return fine_height * fine_width * fine_channels; }
};

// leaky_relu(x · scale + shift, slope) · post_scale + post_shift, by channel. A null vector is left out.
struct Activation {
  float slope;
  const float *scale, *shift, *post_scale, *post_shift;
};

// [images][channels][rows][columns], with strides in floats.
struct Images {
  float* data;
  int64_t image, channel, row, column;

  static Images channels_last(float* data, int64_t channels, int64_t rows, int64_t columns) {
    return {data, rows * columns * channels, 1, columns * channels, channels};
  }
  static Images planar(float* data, int64_t channels, int64_t rows, int64_t columns) {
    return {data, channels * rows * columns, rows * columns, columns, 1};
  }
};

// The operands of one pass over some images.
struct ConvPass {
  int64_t images;
  float* coarse;      // [images][height][width][coarse channels]
  Images fine;        // channels last, unless the layer is thin
  float* packed;      // the weights from `pack`; for `add_gradient`, the sums
  const float* bias;  // of the output, or null
  // If not null, it applies to `coarse`, as `up` reads that or `down` writes it.
  const Activation* activation;
  bool is_backward;  // `down` then replaces what `up` read with the gradient through the activation
};

enum class Direction { up, down };

// How to run one layer. A whole team calls each function, which uses the start of its memory and ends with a
// barrier. Only the weight gradient's rounding depends on how the images are divided among calls.
struct ConvPlan {
  ConvShape shape;
  int64_t images_per_pass;  // enough to amortise reading the weights, few enough to stay in cache
  int64_t packed_floats;    // for either direction, or for the weight gradient's sums
  Team::Memory memory;

  void (*pack)(const ConvShape&, const Team&, const float* weight, Direction, float* packed);
  void (*up)(const ConvShape&, const Team&, const ConvPass&);
  void (*down)(const ConvShape&, const Team&, const ConvPass&);
  void (*add_gradient)(const ConvShape&, const Team&, const ConvPass&);
  void (*unpack_gradient)(const ConvShape&, const Team&, const float* sums, float* gradient);
};

// The fastest plan for `images` at a time. It rounds operands to bfloat16 only if allowed and faster.
template <Isa>
ConvPlan plan_conv(const ConvShape& shape, int64_t images, bool allow_bfloat16);

}  // namespace gaitfast
