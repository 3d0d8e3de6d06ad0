// A tile of one clip is pooled over time into cache, and from there over its strips. The backward pass takes
// the same way back.
#include "pool/pool.h"

#include "conv/batch.h"
#include "pool/cpu/series.h"

namespace gaitfast {

using namespace GAITFAST_ISA;

namespace {

constexpr int64_t kPlanes = 16;        // channels of a tile, where each has its own plane
constexpr int64_t kJobsPerThread = 8;  // to even out clips of unequal lengths

// One strip of all channels if they are last, else all strips of a few: what lies together in memory.
struct Tile {
  int64_t clip, length, first_channel, channels, first_strip, strips, strip_pixels;
  int64_t offset;  // in dense frames, one to a clip

  static int64_t per_clip(const Pool& p) {
    return p.x.is_channels_last ? p.strips : ceil_div(p.x.channels, kPlanes);
  }

  Tile(const Pool& p, int64_t index) : clip(index / per_clip(p)), strip_pixels(p.x.pixels / p.strips) {
    const int64_t part = index % per_clip(p);
    length = p.lengths ? p.lengths[clip] : p.x.frames;
    if (p.x.is_channels_last) {
      first_channel = 0, channels = p.x.channels, first_strip = part, strips = 1;
    } else {
      first_channel = part * kPlanes, channels = min(kPlanes, p.x.channels - first_channel);
      first_strip = 0, strips = p.strips;
    }
    offset = (clip * p.x.channels + first_channel) * p.x.pixels + first_strip * strip_pixels * channels;
  }

  int64_t pixels() const { return strips * strip_pixels; }
  int64_t size() const { return pixels() * channels; }

  // Calls `visit(series of frames, the matching part of over_time)` for each unbroken run of the tile.
  template <typename Element, typename Visit>
  void for_runs(const Maps& x, const Summary& over_time, Visit visit) const {
    Element* start = static_cast<Element*>(x.data) + clip * x.clip_stride + first_channel * x.channel_stride +
                     first_strip * strip_pixels * channels;
    const int64_t run = x.is_channels_last || x.channel_stride == x.pixels ? size() : x.pixels;
    for (int64_t i = 0; i < size(); i += run, start += x.channel_stride) {
      visit(Series<Element>{start, length, x.frame_stride, run},
            Summary{over_time.max + i, over_time.mean + i, over_time.argmax + i});
    }
  }

  // Calls `visit(series of pixels, summary)` for each strip of the k-th statistic, which is channels last.
  template <typename Visit>
  void for_strips(const Pool& p, int k, float* statistic, Visit visit) const {
    const int64_t all = (p.takes_max + p.takes_mean) * p.x.channels, own = k * p.x.channels + first_channel;
    for (int64_t strip = 0; strip < strips; ++strip) {
      const int64_t row = (clip * p.strips + first_strip + strip) * all;
      visit(Series<float>{statistic + strip * strip_pixels * channels, strip_pixels, channels, channels},
            Summary{p.pooled + 2 * row + own, p.pooled + 2 * row + all + own, p.max_pixels + row + own});
    }
  }
};

// Where a tile's statistics over time, or their gradients, are.
struct Staging {
  Summary over_time;
  float *taken[2], *transposed;
  int count = 0;

  Staging(const Pool& p, const Tile& tile, float* memory, int64_t part)
      : over_time{memory, memory + part, p.max_frames + tile.offset}, transposed(memory + 2 * part) {
    if (p.keeps_pixels) {
      (p.takes_max ? over_time.max : over_time.mean) = p.pooled + tile.offset;
      return;
    }
    if (p.takes_max) taken[count++] = over_time.max;
    if (p.takes_mean) taken[count++] = over_time.mean;
  }
};

template <typename Element>
void forward(const Pool& p, const Tile& tile, const Staging& staging) {
  tile.for_runs<Element>(p.x, staging.over_time, summarise<Element>);
  for (int k = 0; k < staging.count; ++k) {
    float* pixels = p.x.is_channels_last ? staging.taken[k] : staging.transposed;
    if (!p.x.is_channels_last)
      transpose_rows<kIsa>(staging.taken[k], tile.channels, tile.pixels(), {0, tile.channels}, pixels);
    tile.for_strips(p, k, pixels, summarise<float>);
  }
}

template <typename Element>
void backward(const Pool& p, const Tile& tile, const Staging& staging) {
  for (int k = 0; k < staging.count; ++k) {
    float* pixels = p.x.is_channels_last ? staging.taken[k] : staging.transposed;
    tile.for_strips(p, k, pixels, spread<float>);
    if (!p.x.is_channels_last)
      transpose_rows<kIsa>(pixels, tile.pixels(), tile.channels, {0, tile.pixels()}, staging.taken[k]);
  }
  tile.for_runs<Element>(p.x, staging.over_time, [&](const Series<Element>& frames, const Summary& gradient) {
    spread(frames, gradient);
    for (int64_t t = frames.count; t < p.x.frames; ++t)
      __builtin_memset(frames.data + t * frames.stride, 0, frames.size * sizeof(Element));
  });
}

void for_tiles(const Pool& p, int threads, void (*work)(const Pool&, const Tile&, const Staging&)) {
  const int64_t tiles = p.x.clips * Tile::per_clip(p);
  const int64_t size = round_up(Tile(p, 0).size(), 16), part = size + kGuardFloats;
  Team::run(threads, {0, 2 * part + size}, [&](const Team& team) {
    // A statistic that isn't taken has no gradient.
    for (float* statistic = team.own; statistic < team.own + 2 * part; statistic += part) {
      __builtin_memset(statistic, 0, size * sizeof(float));
      guard(statistic + size);
    }
    const int64_t jobs = kJobsPerThread * team.size;
    team.share(jobs, [&](const Team&, int64_t job) {
      for (int64_t index = tiles * job / jobs; index < tiles * (job + 1) / jobs; ++index) {
        const Tile tile(p, index);
        work(p, tile, Staging(p, tile, team.own, part));
      }
    });
  });
}

}  // namespace

template <>
void pool<kIsa>(const Pool& p, int threads) {
  for_tiles(p, threads, p.x.is_bfloat16 ? forward<Bfloat16> : forward<float>);
}

template <>
void pool_backward<kIsa>(const Pool& p, int threads) {
  for_tiles(p, threads, p.x.is_bfloat16 ? backward<Bfloat16> : backward<float>);
}

}  // namespace gaitfast
