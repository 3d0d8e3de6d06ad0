// The maximum and mean of a series of equal runs of memory, and their gradient. The runs are frames when
// pooling over time, and a strip's pixels when pooling over those.
#pragma once

#include "simd/vec.h"

namespace gaitfast::GAITFAST_ISA {

using Bfloat16 = uint16_t;

// `kVecs` whole vectors from `first` on, or with `kIsPart` the first `lanes` lanes of one.
template <int Vecs, bool kIsPart>
struct Block {
  static constexpr int kVecs = Vecs;
  using Bits = uint32_t __attribute__((vector_size(sizeof(Vec))));
  using Halves = Bfloat16 __attribute__((vector_size(sizeof(Vec) / 2)));

  int64_t first;
  int lanes;

  GAITFAST_INLINE Vec read(const float* run, int v) const {
    return kIsPart ? load(run + first, lanes) : load(run + first + v * kLanes);
  }
  GAITFAST_INLINE void write(float* run, int v, Vec value) const {
    kIsPart ? store(run + first, value, lanes) : store(run + first + v * kLanes, value);
  }

  GAITFAST_INLINE IntVec read(const int32_t* run, int v) const {
    return (IntVec)read(reinterpret_cast<const float*>(run), v);
  }
  GAITFAST_INLINE void write(int32_t* run, int v, IntVec value) const {
    write(reinterpret_cast<float*>(run), v, (Vec)value);
  }

  GAITFAST_INLINE Vec read(const Bfloat16* run, int v) const {
    Halves halves{};
    __builtin_memcpy(&halves, run + first + v * kLanes, (kIsPart ? lanes : kLanes) * sizeof(Bfloat16));
    return (Vec)(__builtin_convertvector(halves, Bits) << 16);
  }
  GAITFAST_INLINE void write(Bfloat16* run, int v, Vec value) const {
    const Bits bits = (Bits)value, nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    const Halves halves = __builtin_convertvector(value == value ? nearest_even : Bits{} + 0x7fc0, Halves);
    __builtin_memcpy(run + first + v * kLanes, &halves, (kIsPart ? lanes : kLanes) * sizeof(Bfloat16));
  }
};

// Calls `visit(block)` along a run. Two vectors at a time hide the latency of the comparisons.
template <typename Visit>
GAITFAST_INLINE void for_blocks(int64_t size, Visit visit) {
  int64_t i = 0;
  for (; i + 2 * kLanes <= size; i += 2 * kLanes) visit(Block<2, false>{i, kLanes});
  if (i + kLanes <= size) visit(Block<1, false>{i, kLanes}), i += kLanes;
  if (i < size) visit(Block<1, true>{i, static_cast<int>(size - i)});
}

// `count` runs of `size` elements, `stride` apart.
template <typename Element>
struct Series {
  Element* data;
  int64_t count, stride, size;

  // Calls `visit(index, run, vector)` on one block of the runs from `begin` to `end`. It also fetches what
  // later blocks will need: the next runs in order if they adjoin these, or else more of each run.
  template <typename Block, typename Visit>
  GAITFAST_INLINE void sweep(Block block, int64_t begin, int64_t end, Visit visit) const {
    constexpr int64_t kWidth = Block::kVecs * kLanes, kLine = 64 / sizeof(Element);
    const bool adjoin = stride == size;
    Element* run = data + begin * stride;
    const Element* upcoming = run + (adjoin ? (size + block.first) * (end - begin) : block.first + 8 * kLine);
    const int64_t step = adjoin ? kWidth : stride;
    IntVec index = IntVec{} + static_cast<int32_t>(begin);
    for (int64_t i = begin; i < end; ++i, index += 1, run += stride, upcoming += step) {
      for (int64_t line = 0; line < kWidth; line += kLine) __builtin_prefetch(upcoming + line);
      for (int v = 0; v < Block::kVecs; ++v) visit(index, run, v);
    }
  }
};

// Each is as long as a run.
struct Summary {
  float *max, *mean;
  int32_t* argmax;
};

// Runs that are visited side by side. More would share each access to the summary, but the hardware's
// prefetcher would lose track of them.
constexpr int64_t kReadRuns = 8, kWrittenRuns = 4;

// Returns NaN if any element is NaN. Only with `kSeesNan` is the summary then right.
template <bool kSeesNan, typename Element>
float summarise_runs(const Series<Element> series, const Summary to) {
  Vec total{};
  for (int64_t begin = 0; begin < series.count; begin += kReadRuns) {
    const int64_t end = min(begin + kReadRuns, series.count);
    const float scale = end == series.count ? 1.f / series.count : 1.f;
    for_blocks(series.size, [&](auto block) __attribute__((always_inline)) {
      Vec peaks[block.kVecs], sums[block.kVecs]{};
      IntVec places[block.kVecs];
      for (int v = 0; v < block.kVecs; ++v) {
        peaks[v] = begin ? block.read(to.max, v) : splat(-__builtin_inff());
        places[v] = begin ? block.read(to.argmax, v) : IntVec{};
      }
      series.sweep(block, begin, end, [&](IntVec place, const Element* run, int v) {
        const Vec value = block.read(run, v);
        const IntVec wins = kSeesNan ? ~(value <= peaks[v]) & (peaks[v] == peaks[v]) : value > peaks[v];
        const IntVec candidate = wins & place;  // integer instructions relieve those that compare floats
        places[v] = candidate > places[v] ? candidate : places[v];
        peaks[v] = wins ? value : peaks[v];
        sums[v] += value;
      });
      for (int v = 0; v < block.kVecs; ++v) {
        if (begin) sums[v] += block.read(to.mean, v);
        block.write(to.max, v, peaks[v]);
        block.write(to.mean, v, sums[v] * scale);
        block.write(to.argmax, v, places[v]);
        total += sums[v];
      }
    });
  }
  return sum_lanes(total);
}

template <typename Element>
void summarise(const Series<Element>& series, const Summary& to) {
  if (__builtin_isnan(summarise_runs<false>(series, to))) summarise_runs<true>(series, to);
}

// Fills the series with its gradient, from those of its maximum and mean.
template <typename Element>
void spread(const Series<Element> series, const Summary gradient) {
  const float scale = 1.f / series.count;
  for (int64_t begin = 0; begin < series.count; begin += kWrittenRuns) {
    const int64_t end = min(begin + kWrittenRuns, series.count);
    for_blocks(series.size, [&](auto block) __attribute__((always_inline)) {
      Vec shares[block.kVecs], peaks[block.kVecs];
      IntVec places[block.kVecs];
      for (int v = 0; v < block.kVecs; ++v) {
        shares[v] = block.read(gradient.mean, v) * scale;
        peaks[v] = block.read(gradient.max, v) + shares[v];
        places[v] = block.read(gradient.argmax, v);
      }
      series.sweep(block, begin, end, [&](IntVec place, Element* run, int v) {
        block.write(run, v, places[v] == place ? peaks[v] : shares[v]);
      });
    });
  }
}

}  // namespace gaitfast::GAITFAST_ISA
