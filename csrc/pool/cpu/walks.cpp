#include "pool/cpu/series.h"
#include "pool/pool.h"
#include "simd/team.h"

namespace gaitfast {

using namespace GAITFAST_ISA;

namespace {

constexpr int64_t kRun = 2048;  // floats of a frame at a time, so that the results stay in the first cache

GAITFAST_INLINE Vec greater_or_nan(Vec value, Vec peak) {
  return (value > peak) | (value != value) ? value : peak;
}

// Adds the clip that starts at frame `first` to `peaks` and `means`.
void add_clip(const WalkPool p, const float* walk, int64_t first, int64_t size, float* peaks, float* means) {
  const int64_t count = min(p.clip_frames, ceil_div(p.frames - first, p.frame_step));
  const float* start = walk + (count < p.clip_frames ? p.frames - 1 : first) * p.size;
  const float share = 1.f / p.frames, weight = count * share;
  for_blocks(size, [&](auto block) __attribute__((always_inline)) {
    Vec peak[block.kVecs], sum[block.kVecs]{};
    for (int v = 0; v < block.kVecs; ++v) peak[v] = block.read(start, v);
    for (int64_t i = 0; i < count; ++i) {
      for (int v = 0; v < block.kVecs; ++v) {
        const Vec value = block.read(walk + (first + i * p.frame_step) * p.size, v);
        peak[v] = greater_or_nan(value, peak[v]);
        sum[v] += value;
      }
    }
    for (int v = 0; v < block.kVecs; ++v) {
      block.write(peaks, v, peak[v] * weight + (first ? block.read(peaks, v) : Vec{}));
      block.write(means, v, sum[v] * share + (first ? block.read(means, v) : Vec{}));
    }
  });
}

}  // namespace

template <>
void pool_walks<kIsa>(const WalkPool& p, int threads) {
  const int64_t runs = ceil_div(p.size, kRun), span = p.clip_frames * p.frame_step;
  Team::run(threads, {}, [&](const Team& team) {
    const Range mine = team.split(p.walks * runs);
    for (int64_t job = mine.begin; job < mine.end; ++job) {
      const int64_t walk = job / runs, offset = job % runs * kRun, size = min(kRun, p.size - offset);
      float* peaks = p.pooled + 2 * walk * p.size + offset;
      for (int64_t start = 0; start < p.frames; start += span) {
        for (int64_t first = start; first < min(start + p.frame_step, p.frames); ++first)
          add_clip(p, p.x + walk * p.frames * p.size + offset, first, size, peaks, peaks + p.size);
      }
    }
  });
}

}  // namespace gaitfast
