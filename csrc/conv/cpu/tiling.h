// Cuts images into tiles of H×W coarse pixels, and moves one tile's vector of channels to and from its
// points.
//
// With one pixel of padding put back, coarse pixel i and tap 2t + p meet at fine pixel 2(i + t) + p. So for
// each parity p a tile covers (H + 1)×(W + 1) fine pixels, whose last row and column belong to the next tile
// too.
#pragma once

#include "conv/cpu/lanes.h"
#include "conv/cpu/toom_cook.h"

#define GAITFAST_LAMBDA __attribute__((always_inline))

namespace gaitfast::GAITFAST_ISA {

// A tile's image and its first coarse pixel.
struct Place {
  int64_t image, y, x;
};

// A vector for each point.
struct Sums {
  const float* data;
  int64_t stride;
};

template <int H, int W>
class Tiling {
  using Y = ToomCook<H>;
  using X = ToomCook<W>;

 public:
  static constexpr int kPoints = (H + 1) * (W + 1);

  Tiling(const ConvShape& shape, const ConvPass& pass) : shape_(shape), pass_(pass) {}

  static int64_t per_image(const ConvShape& shape) {
    return ceil_div(shape.height, H) * ceil_div(shape.width, W);
  }

  Place locate(int64_t tile) const {
    const int64_t across = ceil_div(shape_.width, W), within = tile % per_image(shape_);
    return {tile / per_image(shape_), within / across * H, within % across * W};
  }

  GAITFAST_INLINE void advance(Place& place) const {
    if ((place.x += W) < shape_.width) return;
    place.x = 0;
    if ((place.y += H) < shape_.height) return;
    place.y = 0;
    ++place.image;
  }

  // About how many coarse rows this many tiles cover.
  int64_t rows_spanned(int64_t tiles) const { return ceil_div(tiles * shape_.height, per_image(shape_)); }

  // The processor can't foresee the order in which tiles are visited. So each visit to a vector of channels,
  // or of (parity, channel), fetches its share of the pixels further down, in the order of memory.
  GAITFAST_INLINE void prefetch_coarse(Place place, int64_t vec) const {
    const Window below = coarse_window({place.image, place.y + H, 0});
    prefetch(below.corner + H * (place.x * below.column + vec * W * kLanes));
  }

  GAITFAST_INLINE void prefetch_fine(Place place, int64_t vec, int64_t rows_ahead) const {
    if (place.image * shape_.height + place.y + rows_ahead >= pass_.images * shape_.height) return;
    const Window below = fine_window({place.image, place.y + rows_ahead, 0}, 3);
    prefetch(below.corner + H * (2 * place.x * below.column + vec * W * kLanes));
  }

  // Calls `put(point, value)`.
  template <typename Put>
  GAITFAST_INLINE void read_coarse(Place place, int64_t vec, Put put) const {
    const CoarseAccess access(pass_, ChannelLanes(vec * kLanes, shape_.coarse_channels));
    const Window window = coarse_window(place);
    transform<false>(
        Y::kInputs, X::kInputs,
        [&](int y, int x) GAITFAST_LAMBDA { return window.has(y, x) ? access.read(window.at(y, x)) : Vec{}; },
        [&](int y, int x, Vec v) GAITFAST_LAMBDA { put(y * (W + 1) + x, v); });
  }

  template <typename Put>
  GAITFAST_INLINE void read_fine(Place place, int parity, int64_t vec, Put put) const {
    const ChannelLanes lanes(vec * kLanes, shape_.fine_channels);
    const Window window = fine_window(place, parity);
    transform<true>(
        Y::kOutputs, X::kOutputs,
        [&](int y, int x) GAITFAST_LAMBDA { return window.has(y, x) ? lanes.read(window.at(y, x)) : Vec{}; },
        [&](int y, int x, Vec v) GAITFAST_LAMBDA { put(y * (W + 1) + x, v); });
  }

  GAITFAST_INLINE void write_coarse(Place place, int64_t vec, Sums sums) const {
    const ChannelLanes lanes(vec * kLanes, shape_.coarse_channels);
    const CoarseAccess access(pass_, lanes);
    const Vec bias = lanes.read_or(pass_.bias, 0);
    const Window window = coarse_window(place);
    transform<true>(Y::kInputs, X::kInputs, Points{sums}, [&](int y, int x, Vec v) GAITFAST_LAMBDA {
      if (window.has(y, x)) access.write(window.at(y, x), v + bias);
    });
  }

  // Adds to what the tiles above and to the left wrote, so an image's tiles must come in order.
  GAITFAST_INLINE void write_fine(Place place, int parity, int64_t vec, Sums sums) const {
    const ChannelLanes lanes(vec * kLanes, shape_.fine_channels);
    const Vec bias = lanes.read_or(pass_.bias, 0);
    const Window window = fine_window(place, parity);
    transform<false>(Y::kOutputs, X::kOutputs, Points{sums}, [&](int y, int x, Vec v) GAITFAST_LAMBDA {
      if (!window.has(y, x)) return;
      const bool overlaps = (y == 0 && place.y > 0) || (x == 0 && place.x > 0);
      lanes.write(window.at(y, x), v + (overlaps ? lanes.read(window.at(y, x)) : bias));
    });
  }

  // Adds the gradient at each point to that of a parity's four taps, which are `stride` apart.
  GAITFAST_INLINE static void add_to_taps(Sums sums, float* taps, int64_t stride) {
    transform<true>(Y::kTaps, X::kTaps, Points{sums}, [&](int y, int x, Vec v) GAITFAST_LAMBDA {
      float* tap = taps + (2 * y + x) * stride;
      store(tap, load(tap) + v);
    });
  }

 private:
  struct Points {
    Sums sums;
    GAITFAST_INLINE Vec operator()(int y, int x) const {
      return load(sums.data + (y * (W + 1) + x) * sums.stride);
    }
  };

  GAITFAST_INLINE static void prefetch(const float* from) {
#pragma GCC unroll 16
    for (int i = 0; i < H * W * kLanes; i += 16) __builtin_prefetch(from + i, 0, 2);
  }

  // A tile's pixels. Only its first row and column can lie before the image.
  struct Window {
    float* corner;
    int64_t row, column;
    bool has_top, has_left;
    int64_t rows, columns;  // up to the image's end

    GAITFAST_INLINE bool has(int y, int x) const {
      return (y == 0 ? has_top : y < rows) && (x == 0 ? has_left : x < columns);
    }
    GAITFAST_INLINE float* at(int y, int x) const { return corner + y * row + x * column; }
  };

  GAITFAST_INLINE Window coarse_window(Place place) const {
    const int64_t column = shape_.coarse_channels, row = shape_.width * column;
    float* corner = pass_.coarse + (place.image * shape_.height + place.y) * row + place.x * column;
    return {corner, row, column, true, true, shape_.height - place.y, shape_.width - place.x};
  }

  GAITFAST_INLINE Window fine_window(Place place, int parity) const {
    const Images& fine = pass_.fine;
    const int64_t y = 2 * place.y + (parity >> 1) - 1, x = 2 * place.x + (parity & 1) - 1;
    float* corner = fine.data + place.image * fine.image + y * fine.row + x * fine.column;
    return {corner,
            2 * fine.row,
            2 * fine.column,
            y >= 0,
            x >= 0,
            (shape_.fine_height - y + 1) >> 1,
            (shape_.fine_width - x + 1) >> 1};
  }

  const ConvShape shape_;
  const ConvPass pass_;
};

}  // namespace gaitfast::GAITFAST_ISA
