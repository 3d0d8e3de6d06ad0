// Pooling of clips of feature maps by maximum and mean: over time, and then over horizontal strips.
#pragma once

#include <cstdint>

#include "simd/dispatch.h"

namespace gaitfast {

// Clips of maps. A frame is [pixels][channels] if channels last, else [channels] of [pixels].
struct Maps {
  void* data;
  bool is_bfloat16;  // or float32
  bool is_channels_last;
  int64_t clips, channels, frames, pixels;
  int64_t clip_stride, channel_stride, frame_stride;  // in elements
};

// K is the number of statistics over time: the maximum, the mean, or both in that order.
struct Pool {
  Maps x;                  // the backward pass writes its gradient here
  const int64_t* lengths;  // [clips], or null if all are whole
  bool takes_max, takes_mean;
  int64_t strips;     // divides the pixels
  bool keeps_pixels;  // the strips then only divide the work, and K is 1
  // [clips][strips][maximum, mean][K][channels], or [clips] of dense frames if it keeps the pixels.
  // The backward pass reads its gradient here.
  float* pooled;
  // Where each maximum first occurs. NaN is the greatest value.
  int32_t* max_frames;  // [clips] of dense frames
  int32_t* max_pixels;  // [clips][strips][K][channels], counted from the strip's start
};

template <Isa>
void pool(const Pool& pool, int threads);

template <Isa>
void pool_backward(const Pool& pool, int threads);

// `gaitfast.ops.reference.pool_walks`: from `x` [walks][frames][size] to `pooled` [walks][2][size].
struct WalkPool {
  const float* x;
  int64_t walks, frames, size;
  int64_t clip_frames, frame_step;
  float* pooled;
};

template <Isa>
void pool_walks(const WalkPool& pool, int threads);

}  // namespace gaitfast
