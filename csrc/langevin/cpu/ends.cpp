#include "langevin/ends.h"

#include "conv/cpu/lanes.h"
#include "conv/cpu/packing.h"
#include "matmul/cpu/product.h"
#include "simd/math.h"

namespace gaitfast {

using namespace GAITFAST_ISA;

namespace {

// The projection's weights are [pixel][panel of columns][depth][kPanel].
struct Layout {
  int64_t columns, depth, panels, panel_floats;

  Layout(const Projection& projection, Direction direction)
      : columns(direction == Direction::up ? projection.channels : projection.components),
        depth(direction == Direction::up ? projection.components : projection.channels),
        panels(ceil_div(columns, kPanel)),
        panel_floats(round_up(depth, kLanes) * kPanel) {}
};

// A matrix for each pixel, with a row for each chain.
template <typename Number>
struct ByPixel {
  Number* data;
  int64_t pixel, chain;
};

void project(const Layout& layout, const Team& team, const float* packed, int64_t chains,
             ByPixel<const float> from, ByPixel<float> to) {
  const Range mine = team.split(kTaps * layout.panels);
  for (int64_t job = mine.begin; job < mine.end; ++job) {
    const int64_t pixel = job / layout.panels, column = job % layout.panels * kPanel;
    const Shape shape{chains, min<int64_t>(kPanel, layout.columns - column), layout.depth};
    const float* panel = packed + job * layout.panel_floats;
    const Bounded next{{const_cast<float*>(panel) + layout.panel_floats, kPanel},
                       chains > kTileRows ? layout.depth : 0,
                       kPanel};
    multiply({shape,
              from.data + pixel * from.pixel,
              from.chain,
              1,
              panel,
              kPanel,
              {to.data + pixel * to.pixel + column, to.chain},
              false,
              next});
  }
  team.barrier();
}

// Shares out `work(lanes, their activation, offset of a chain)` over the features of all chains.
template <typename Work>
void share_features(const Dense& dense, const Team& team, int64_t chains, const Work& work) {
  const ConvPass pass{chains, nullptr, {}, nullptr, nullptr, &dense.activation, true};
  const Range mine = team.split(chains);
  for (int64_t chain = mine.begin; chain < mine.end; ++chain) {
    for (int64_t feature = 0; feature < dense.features; feature += kLanes) {
      const ChannelLanes lanes(feature, dense.features);
      work(lanes, CoarseAccess(pass, lanes), chain * dense.features);
    }
  }
  team.barrier();
}

Factor weights_of(const Dense& dense, Depth way) {
  return {{const_cast<float*>(dense.weight), dense.components}, way};
}

GAITFAST_INLINE Vec gather(const float* from, int64_t stride, int count) {
  if (stride == 0) return splat(*from);
  if (stride == 1) return count == kLanes ? load(from) : load(from, count);
  Vec v{};
  for (int lane = 0; lane < count; ++lane) v[lane] = from[lane * stride];
  return v;
}

GAITFAST_INLINE void scatter(float* to, int64_t stride, int count, Vec v) {
  if (stride == 1 && count == kLanes) return store(to, v);
  for (int lane = 0; lane < count; ++lane) to[lane * stride] = v[lane];
}

}  // namespace

template <>
void pack_projection<kIsa>(const Projection& projection, const Team& team, const float* weight,
                           Direction direction, float* packed) {
  const Layout layout(projection, direction);
  WeightStrip strip;
  strip.depth = layout.depth;
  strip.column_stride = direction == Direction::up ? kTaps : projection.channels * kTaps;
  strip.depth_stride = direction == Direction::up ? projection.channels * kTaps : kTaps;
  strip.group_stride = kLanes * kPanel;
  const Range mine = team.split(ceil_div(layout.columns, kLanes));
  for (int64_t vec = mine.begin; vec < mine.end; ++vec) {
    strip.columns = static_cast<int>(min<int64_t>(kLanes, layout.columns - vec * kLanes));
    for (int pixel = 0; pixel < kTaps; ++pixel) {
      strip.offsets[pixel] =
          (pixel * layout.panels + vec / kPanelVecs) * layout.panel_floats + vec % kPanelVecs * kLanes;
    }
    pack_strip(strip, weight + vec * kLanes * strip.column_stride, packed);
  }
  team.barrier();
}

template <>
void project_up<kIsa>(const Projection& projection, const Team& team, const float* packed, int64_t chains,
                      const float* z, float* image) {
  project(Layout(projection, Direction::up), team, packed, chains, {z, 0, projection.components},
          {image, projection.channels, kTaps * projection.channels});
}

template <>
void project_down<kIsa>(const Projection& projection, const Team& team, const float* packed, int64_t chains,
                        const float* image, float* shares) {
  project(Layout(projection, Direction::down), team, packed, chains,
          {image, projection.channels, kTaps * projection.channels},
          {shares, chains * projection.components, projection.components});
}

template <>
int64_t dense_own_floats<kIsa>() {
  return kProductFloats;
}

template <>
void dense_up<kIsa>(const Dense& dense, const Team& team, int64_t chains, float* z, float* sums,
                    float* image) {
  multiply<float>(team, {{z, dense.components}, Depth::along_rows}, weights_of(dense, Depth::along_rows),
                  {sums, dense.features}, {chains, dense.features, dense.components}, false);
  team.barrier();
  share_features(dense, team, chains, [&](ChannelLanes lanes, const CoarseAccess& access, int64_t offset) {
    lanes.write(image + offset, access.read(sums + offset));
  });
}

template <>
void dense_down<kIsa>(const Dense& dense, const Team& team, int64_t chains, const float* image, float* sums,
                      float* z) {
  share_features(dense, team, chains, [&](ChannelLanes lanes, const CoarseAccess& access, int64_t offset) {
    access.write(sums + offset, lanes.read(image + offset));
  });
  multiply<float>(team, {{sums, dense.features}, Depth::along_rows}, weights_of(dense, Depth::down_columns),
                  {z, dense.components}, {chains, dense.components, dense.features}, false);
  team.barrier();
}

template <>
void differentiate<kIsa>(const Residual& residual) {
  const Residual r = residual;
  for (int64_t c = 0; c < r.channels; ++c) {
    const float bias = r.bias ? r.bias[c] : 0;
    for (int64_t y = r.rows.begin; y < r.rows.end; ++y) {
      for (int64_t x = 0; x < r.width; x += kLanes) {
        const int count = static_cast<int>(min<int64_t>(kLanes, r.width - x));
        const auto at = [&](const Images& of) {
          return of.data + c * of.channel + y * of.row + x * of.column;
        };
        Vec value = gather(at(r.image), r.image.column, count) + bias, slope = splat(1);
        if (r.squash == Squash::sigmoid) {
          value = sigmoid(value);
          slope = value * (1 - value);
        } else if (r.squash == Squash::tanh) {
          value = GAITFAST_ISA::tanh(value);
          slope = 1 - value * value;
        }
        Vec gradient = (value - gather(at(r.target), r.target.column, count)) * slope * r.precision;
        if (r.mask.data) {
          const Vec weight = gather(at(r.mask), r.mask.column, count);
          gradient = weight != 0 ? weight * gradient : Vec{};
        }
        scatter(at(r.image), r.image.column, count, gradient);
      }
    }
  }
}

}  // namespace gaitfast
