// Channels, one vector at a time.
#pragma once

#include "conv/engine.h"
#include "simd/vec.h"

namespace gaitfast::GAITFAST_ISA {

// The vector of channels from `first` on. Lanes past the last channel read as zero and aren't written.
struct ChannelLanes {
  int64_t first;
  int count;

  GAITFAST_INLINE ChannelLanes(int64_t first, int64_t channels)
      : first(first), count(static_cast<int>(min<int64_t>(kLanes, channels - first))) {}

#ifdef __AVX512F__
  GAITFAST_INLINE Vec read(const float* pixel) const { return load(pixel + first, count); }
  GAITFAST_INLINE void write(float* pixel, Vec v) const { store(pixel + first, v, count); }
#else
  // Without mask registers a part of a vector is slow and takes much code.
  GAITFAST_INLINE Vec read(const float* pixel) const {
    return __builtin_expect(count == kLanes, 1) ? load(pixel + first) : read_part(pixel + first, count);
  }
  GAITFAST_INLINE void write(float* pixel, Vec v) const {
    __builtin_expect(count == kLanes, 1) ? store(pixel + first, v) : write_part(pixel + first, v, count);
  }
  __attribute__((noinline)) static Vec read_part(const float* from, int count) { return load(from, count); }
  __attribute__((noinline)) static void write_part(float* to, Vec v, int count) { store(to, v, count); }
#endif

  GAITFAST_INLINE Vec read_or(const float* vector, float absent) const {
    return vector ? read(vector) : splat(absent);
  }
};

// What a pass does to the coarse image as it reads or writes it, for one vector of channels.
class CoarseAccess {
 public:
  GAITFAST_INLINE CoarseAccess(const ConvPass& pass, ChannelLanes lanes)
      : lanes_(lanes), is_activated_(pass.activation), is_backward_(pass.is_backward) {
    if (const Activation* activation = pass.activation) {
      slope_ = splat(activation->slope);
      scale_ = lanes.read_or(activation->scale, 1);
      shift_ = lanes.read_or(activation->shift, 0);
      post_scale_ = lanes.read_or(activation->post_scale, 1);
      post_shift_ = lanes.read_or(activation->post_shift, 0);
    }
  }

  GAITFAST_INLINE Vec read(const float* pixel) const { return activate(lanes_.read(pixel)); }

  GAITFAST_INLINE void write(float* pixel, Vec v) const {
    lanes_.write(pixel, is_backward_ ? v * derivative(lanes_.read(pixel)) : activate(v));
  }

 private:
  GAITFAST_INLINE Vec activate(Vec x) const {
    if (!is_activated_) return x;
    const Vec h = x * scale_ + shift_;
    return (h > 0 ? h : h * slope_) * post_scale_ + post_shift_;
  }

  GAITFAST_INLINE Vec derivative(Vec x) const {
    const Vec gain = scale_ * post_scale_;
    return x * scale_ + shift_ > 0 ? gain : gain * slope_;
  }

  ChannelLanes lanes_;
  bool is_activated_, is_backward_;
  Vec slope_{}, scale_{}, shift_{}, post_scale_{}, post_shift_{};
};

}  // namespace gaitfast::GAITFAST_ISA
