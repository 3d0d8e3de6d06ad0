#include "conv/cpu/lanes.h"
#include "norm/norm.h"

namespace gaitfast {

using namespace GAITFAST_ISA;

namespace {

constexpr int kPixels = 4;  // that share one reading of the channels' parameters

// One vector of channels.
struct Channels {
  ChannelLanes lanes;
  Vec mean, scale, shift, slope;

  GAITFAST_INLINE Channels(const Norm& norm, ChannelLanes lanes)
      : lanes(lanes),
        mean(lanes.read(norm.mean)),
        scale(lanes.read(norm.scale)),
        shift(lanes.read(norm.shift)),
        slope(splat(norm.slope)) {}

  GAITFAST_INLINE Vec deviation(const float* pixel) const { return lanes.read(pixel) - mean; }
  GAITFAST_INLINE Vec normalise(Vec deviation) const { return deviation * scale + shift; }
  GAITFAST_INLINE Vec gate(Vec deviation, Vec v) const { return normalise(deviation) > 0 ? v : v * slope; }
};

// Calls `visit(lanes, begin, end)` with the offsets of a few pixels, in about the order of memory.
template <typename Visit>
GAITFAST_INLINE void sweep(const Norm& norm, Range range, Visit visit) {
  for (int64_t pixel = range.begin; pixel < range.end; pixel += kPixels) {
    const int64_t begin = pixel * norm.channels, end = min(pixel + kPixels, range.end) * norm.channels;
    for (int64_t c = 0; c < norm.channels; c += kLanes) visit(ChannelLanes(c, norm.channels), begin, end);
  }
}

GAITFAST_INLINE void add_to(float* sums, Vec v) { store(sums, load(sums) + v); }

}  // namespace

template <>
void sum_deviations<kIsa>(const Norm& norm, Range range, const float* centre, float* first, float* second) {
  const Norm n = norm;
  sweep(n, range, [=](ChannelLanes lanes, int64_t begin, int64_t end) {
    const Vec origin = lanes.read(centre);
    Vec sum{}, squares{};
    for (int64_t i = begin; i < end; i += n.channels) {
      const Vec deviation = lanes.read(n.x + i) - origin;
      sum += deviation;
      squares += deviation * deviation;
    }
    add_to(first + lanes.first, sum);
    add_to(second + lanes.first, squares);
  });
}

template <>
void activate_pixels<kIsa>(const Norm& norm, Range range, float* y) {
  const Norm n = norm;
  sweep(n, range, [=](ChannelLanes lanes, int64_t begin, int64_t end) {
    const Channels channels(n, lanes);
    for (int64_t i = begin; i < end; i += n.channels) {
      const Vec deviation = channels.deviation(n.x + i);
      lanes.write(y + i, channels.gate(deviation, channels.normalise(deviation)));
    }
  });
}

template <>
void sum_gradients<kIsa>(const Norm& norm, Range range, const float* y_gradient, float* first,
                         float* second) {
  const Norm n = norm;
  sweep(n, range, [=](ChannelLanes lanes, int64_t begin, int64_t end) {
    const Channels channels(n, lanes);
    Vec sum{}, products{};
    for (int64_t i = begin; i < end; i += n.channels) {
      const Vec deviation = channels.deviation(n.x + i),
                g = channels.gate(deviation, lanes.read(y_gradient + i));
      sum += g;
      products += g * deviation;
    }
    add_to(first + lanes.first, sum);
    add_to(second + lanes.first, products);
  });
}

template <>
void write_gradient<kIsa>(const Norm& norm, Range range, const float* y_gradient, const float* first,
                          const float* second, float* x_gradient) {
  const Norm n = norm;
  sweep(n, range, [=](ChannelLanes lanes, int64_t begin, int64_t end) {
    const Channels channels(n, lanes);
    const Vec offset = load(first + lanes.first), tilt = load(second + lanes.first);
    for (int64_t i = begin; i < end; i += n.channels) {
      const Vec deviation = channels.deviation(n.x + i),
                g = channels.gate(deviation, lanes.read(y_gradient + i));
      lanes.write(x_gradient + i, channels.scale * (g - offset - tilt * deviation));
    }
  });
}

}  // namespace gaitfast
