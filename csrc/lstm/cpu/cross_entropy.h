// The cross-entropy of one row of logits.
#pragma once

#include "matmul/cpu/matrix.h"
#include "simd/math.h"

namespace gaitfast::GAITFAST_ISA {

// Returns the cross-entropy of `logits` + `bias` times `weight`, and replaces the logits with its gradients.
// Their row must have room for whole vectors.
inline float cross_entropy(float* logits, const float* bias, int64_t classes, int64_t label, float weight) {
  constexpr float kInfinity = __builtin_inff();
  Vec peaks = splat(-kInfinity);
  for_each_vector({0, classes}, [&](Lanes lanes) {
    const Vec logit = lanes.get(logits) + lanes.get(bias);
    const Vec padded = lane_numbers() < float(lanes.count) ? logit : splat(-kInfinity);
    store(logits + lanes.column, padded);
    peaks = padded > peaks ? padded : peaks;
  });
  float peak = peaks[0];
  for (int lane = 1; lane < kLanes; ++lane) peak = max(peak, float(peaks[lane]));

  // Without the label's share, a confident prediction's small loss and gradient don't drown in rounding.
  const float margin = logits[label] - peak, own = __builtin_expf(margin);
  logits[label] = -kInfinity;
  Vec sums{};
  for (int64_t column = 0; column < classes; column += kLanes) {
    const Vec shifted = load(logits + column) - peak, share = shifted == -kInfinity ? Vec{} : exp(shifted);
    store(logits + column, share);
    sums += share;
  }
  const float others = sum_lanes(sums), gain = weight / (others + own);
  logits[label] = -others;
  for (int64_t column = 0; column < classes; column += kLanes)
    store(logits + column, load(logits + column) * gain);
  return weight * (margin == 0 ? __builtin_log1pf(others) : __builtin_logf(others + own) - margin);
}

}  // namespace gaitfast::GAITFAST_ISA
