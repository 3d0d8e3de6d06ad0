// Layers with few fine channels, in the direct form. A coarse pixel's patch is the [fine channel][4][4]
// pixels that it touches, and each pass is one product of patches, coarse pixels and weights.
#include "conv/cpu/lanes.h"
#include "conv/cpu/plans.h"
#include "matmul/cpu/product.h"

namespace gaitfast::GAITFAST_ISA {
namespace {

constexpr int64_t kPixels = 48;       // coarse pixels at a time, which stay in the first-level cache
constexpr int64_t kBandPixels = 512;  // coarse pixels of one job

using Quad = float __attribute__((vector_size(16), aligned(4), may_alias));  // one row of a patch

int64_t patch_floats(const ConvShape& shape) { return shape.fine_channels * kTaps; }
int64_t padded_channels(const ConvShape& shape) { return round_up(shape.coarse_channels, kLanes); }

// Each band repeats one row of the band above.
int64_t band_rows(const ConvShape& shape) { return max<int64_t>(8, kBandPixels / shape.width); }

// Going up the weights stay as they are. Going down they are transposed, to [patch][padded coarse channels].
void pack_weights(const ConvShape& shape, const Team& team, const float* weight, Direction direction,
                  float* packed) {
  const int64_t patch = patch_floats(shape), channels = padded_channels(shape);
  const Range mine = team.split(channels);
  for (int64_t c = mine.begin; c < mine.end; ++c) {
    for (int64_t i = 0; i < patch; ++i) {
      packed[direction == Direction::up ? c * patch + i : i * channels + c] =
          c < shape.coarse_channels ? weight[c * patch + i] : 0;
    }
  }
  team.barrier();
}

// The `count` coarse pixels after those from `coarse` on.
Bounded next_pixels(float* coarse, int64_t count, int64_t channels) {
  return {{coarse + count * channels, channels}, count, channels};
}

// Sums the overlapping patches of coarse rows `above` and `below` into fine row `y`.
void write_row(const ConvShape& shape, const ConvPass& pass, int64_t image, int64_t y, const float* above,
               const float* below) {
  const int64_t patch = patch_floats(shape), column = pass.fine.column;
  for (int64_t c = 0; c < shape.fine_channels; ++c) {
    const int64_t offset = c * kTaps + (y + 1) % 2 * 4;
    const auto taps = [&](int64_t x) {
      return *reinterpret_cast<const Quad*>(below + x * patch + offset) +
             *reinterpret_cast<const Quad*>(above + x * patch + offset + 8);
    };
    const float bias = pass.bias ? pass.bias[c] : 0;
    float* to = pass.fine.data + image * pass.fine.image + c * pass.fine.channel + y * pass.fine.row;
    Quad left = taps(0);
    *to = left[1] + bias;
    to += column;
    for (int64_t x = 1; x < shape.width; ++x, to += 2 * column) {
      const Quad right = taps(x), sums = Quad{left[2], left[3], left[2], left[3]} + right + bias;
      to[0] = sums[0];
      to[column] = sums[1];
      left = right;
    }
    *to = left[2] + bias;
    if (shape.fine_width > 2 * shape.width) to[column] = left[3] + bias;
  }
}

void up_band(const ConvShape& shape, const ConvPass& pass, int64_t image, Range rows, float* memory) {
  const int64_t channels = shape.coarse_channels, padded = padded_channels(shape);
  const int64_t patch = patch_floats(shape), row_floats = shape.width * patch;
  float *activated = memory, *zeros = activated + kPixels * padded, *patches = zeros + row_floats;
  __builtin_memset(zeros, 0, row_floats * sizeof(float));
  const int64_t top = max<int64_t>(rows.begin - 1, 0), pixels = (rows.end - top) * shape.width;
  float* coarse = pass.coarse + (image * shape.height + top) * shape.width * channels;
  for (int64_t first = 0; first < pixels; first += kPixels, coarse += kPixels * channels) {
    const int64_t count = min(kPixels, pixels - first);
    for (int64_t c = 0; pass.activation && c < channels; c += kLanes) {
      const CoarseAccess access(pass, ChannelLanes(c, channels));
      for (int64_t i = 0; i < count; ++i)
        store(activated + i * padded + c, access.read(coarse + i * channels));
    }
    multiply({{count, patch, channels},
              pass.activation ? activated : coarse,
              pass.activation ? padded : channels,
              1,
              pass.packed,
              patch,
              {patches + first * patch, patch},
              false,
              next_pixels(coarse, count, channels)});
  }
  const auto row = [&](int64_t y) {
    return y < 0 || y == shape.height ? zeros : patches + (y - top) * row_floats;
  };
  const int64_t end = rows.end == shape.height ? shape.fine_height : 2 * rows.end - 1;
  for (int64_t y = max<int64_t>(2 * rows.begin - 1, 0); y < end; ++y) {
    write_row(shape, pass, image, y, row((y + 1) / 2 - 1), row((y + 1) / 2));
  }
}

void up(const ConvShape& shape, const Team& team, const ConvPass& pass) {
  const int64_t bands =
      max(ceil_div(shape.height, band_rows(shape)), min(team.size / pass.images, shape.height / 2));
  const Range mine = team.split(pass.images * bands);
  for (int64_t job = mine.begin; job < mine.end; ++job) {
    const int64_t band = job % bands;
    up_band(shape, pass, job / bands, {shape.height * band / bands, shape.height * (band + 1) / bands},
            team.own);
  }
  team.barrier();
}

// Gathers the patches of `count` coarse pixels, numbered through all images.
void read_patches(const ConvShape shape, const Images fine, int64_t first, int64_t count, float* patches) {
  int64_t x = first % shape.width, y = first / shape.width % shape.height,
          image = first / shape.width / shape.height;
  while (count) {
    const int64_t end = min(shape.width, x + count), patch = patch_floats(shape);
    for (int64_t line = 0; line < 4 * shape.fine_channels; ++line) {
      const int64_t fine_y = 2 * y - 1 + (line & 3);
      const float* from = fine.data + image * fine.image + (line >> 2) * fine.channel + fine_y * fine.row;
      const int64_t columns = fine_y < 0 || fine_y >= shape.fine_height ? 0 : shape.fine_width;
      const auto pixel = [&](int64_t i) { return 0 <= i && i < columns ? from[i * fine.column] : 0; };
      float* to = patches + 4 * line;
      for (int64_t i = 2 * x - 1; i < 2 * end - 1; i += 2, to += patch) {
        *reinterpret_cast<Quad*>(to) = fine.column == 1 && i > 0 && i + 3 < columns
                                           ? *reinterpret_cast<const Quad*>(from + i)
                                           : Quad{pixel(i), pixel(i + 1), pixel(i + 2), pixel(i + 3)};
      }
    }
    patches += (end - x) * patch;
    count -= end - x;
    x = 0;
    if (++y == shape.height) y = 0, ++image;
  }
}

void down(const ConvShape& shape, const Team& team, const ConvPass& pass) {
  const int64_t channels = shape.coarse_channels, padded = padded_channels(shape),
                patch = patch_floats(shape);
  float *sums = team.own, *patches = sums + kPixels * padded;
  const bool is_direct = !pass.activation && !pass.bias;
  const Range mine = team.split(pass.images * shape.height * shape.width);
  for (int64_t first = mine.begin; first < mine.end; first += kPixels) {
    const int64_t count = min(kPixels, mine.end - first);
    read_patches(shape, pass.fine, first, count, patches);
    float* coarse = pass.coarse + first * channels;
    const Matrix out = is_direct ? Matrix{coarse, channels} : Matrix{sums, padded};
    multiply({{count, channels, patch},
              patches,
              patch,
              1,
              pass.packed,
              padded,
              out,
              false,
              next_pixels(coarse, count, channels)});
    for (int64_t c = 0; !is_direct && c < channels; c += kLanes) {
      const ChannelLanes lanes(c, channels);
      const CoarseAccess access(pass, lanes);
      const Vec bias = lanes.read_or(pass.bias, 0);
      for (int64_t i = 0; i < count; ++i)
        access.write(coarse + i * channels, lanes.read(sums + i * padded) + bias);
    }
  }
  team.barrier();
}

// The sums are [coarse channel][patch], and the members split the channels.
void add_gradient(const ConvShape& shape, const Team& team, const ConvPass& pass) {
  const int64_t channels = shape.coarse_channels, patch = patch_floats(shape);
  const int64_t pixels = pass.images * shape.height * shape.width;
  const Range mine = team.split(channels);
  for (int64_t first = 0; first < pixels; first += 2 * kPixels) {
    const int64_t count = min(2 * kPixels, pixels - first);
    read_patches(shape, pass.fine, first, count, team.own);
    float* coarse = pass.coarse + first * channels;
    multiply({{size_of(mine), patch, count},
              coarse + mine.begin,
              1,
              channels,
              team.own,
              patch,
              {pass.packed + mine.begin * patch, patch},
              true,
              next_pixels(coarse, count, channels)});
  }
  team.barrier();
}

void unpack_gradient(const ConvShape& shape, const Team& team, const float* sums, float* gradient) {
  const Range mine = team.split(shape.coarse_channels * patch_floats(shape));
  for (int64_t i = mine.begin; i < mine.end; ++i) gradient[i] = sums[i];
  team.barrier();
}

}  // namespace

ConvPlan plan_thin(const ConvShape& shape) {
  const int64_t patches = max(2 * kPixels, (band_rows(shape) + 2) * shape.width);
  return {shape,
          max<int64_t>(1, kBandPixels / (shape.height * shape.width)),
          padded_channels(shape) * patch_floats(shape),
          {0, kPixels * padded_channels(shape) + patches * patch_floats(shape)},
          pack_weights,
          up,
          down,
          add_gradient,
          unpack_gradient};
}

}  // namespace gaitfast::GAITFAST_ISA
