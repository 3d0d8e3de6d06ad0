// Batch norm followed by a leaky ReLU, on channels-last images: y = leaky_relu((x − mean) · scale + shift).
#pragma once

#include <cstdint>

#include "simd/dispatch.h"
#include "simd/team.h"

namespace gaitfast {

struct Norm {
  int64_t pixels, channels;
  const float* x;                     // [pixels][channels]
  const float *mean, *scale, *shift;  // [channels]
  float slope;
};

// Each channel's mean and biased variance. Reads only `norm.x`.
void measure_moments(Runtime runtime, const Norm& norm, float* mean, float* variance);

void activate(Runtime runtime, const Norm& norm, float* y);

// From y's gradient to those of x, `scale` and `shift`. If the moments were measured on x, `inverse_variance`
// is 1 / (variance + ε), and x's gradient includes its effect on them; otherwise it is null.
struct NormGradients {
  const float *y, *inverse_variance;
  float *x, *scale, *shift;
};

void differentiate_norm(Runtime runtime, const Norm& norm, const NormGradients& gradients);

// The kernels, each on a range of pixels. `first` and `second` are [channels rounded up to 16].

// Σ (x − centre) and Σ (x − centre)².
template <Isa>
void sum_deviations(const Norm&, Range, const float* centre, float* first, float* second);

template <Isa>
void activate_pixels(const Norm&, Range, float* y);

// Σ g and Σ g · (x − mean), where g is the gradient before the activation.
template <Isa>
void sum_gradients(const Norm&, Range, const float* y_gradient, float* first, float* second);

// x's gradient = scale · (g − first − second · (x − mean)).
template <Isa>
void write_gradient(const Norm&, Range, const float* y_gradient, const float* first, const float* second,
                    float* x_gradient);

}  // namespace gaitfast
