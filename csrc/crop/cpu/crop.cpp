// A task makes a band of kLanes rows of one crop. It filters vertically with neighbouring pixels in a
// vector's lanes, transposes, and filters horizontally with the band's rows in the lanes. So neither pass has
// to sum across lanes, or to gather.
#include <omp.h>

#include "crop/cpu/pixels.h"
#include "simd/scratch.h"
#include "simd/transpose.h"

namespace gaitfast::GAITFAST_ISA {
namespace {

using namespace crop;

constexpr int kMostChannels = 3;  // filtered at once

// Where the pixels of a vertical pass come from. Strides count elements.
template <typename Mask>
struct Source {
  const Byte* pixels;
  const Mask* mask;
  int64_t pixel_row, mask_row;

  GAITFAST_INLINE void descend(int64_t rows) { pixels += rows * pixel_row, mask += rows * mask_row; }
};

// The taps of a run of outputs, with their weights one output after another.
struct Filter {
  Taps* taps;
  float* weights;

  // Triangles overlap by half, so a pixel has two weights, or an output has.
  static int64_t most_weights(int pixels, int outputs) { return 2 * (pixels + outputs) + outputs + kLanes; }

  void fill(const Axis& axis, int first_output, int outputs) const {
    for (int i = 0; i < outputs; ++i) taps[i] = axis.taps(first_output + i);
    float* to = weights;
    for (int i = 0; i < outputs; ++i) {
      const Taps output = taps[i];
      const int count = output.end - output.first;
      for (int tap = 0; tap < count; tap += kLanes)
        store(to + tap, output.weight(lane_numbers() + float(tap)));
      to += count;
    }
  }
};

class Cropper {
 public:
  // Lays out one thread's buffers from `memory` on.
  Cropper(const Args& args, uintptr_t memory) : args_(args), end_(memory) {
    const int64_t band = round_up(args.width, kLanes) * kMostChannels;
    band_ = take<Vec>(band);
    columns_ = {take<Taps>(args.out_width), take<float>(Filter::most_weights(args.width, args.out_width))};
    rows_ = {take<Taps>(args.out_height), take<float>(Filter::most_weights(args.height, args.out_height))};
  }

  uintptr_t end() const { return end_; }

  // Returns whether it wrote a NaN.
  template <typename Mask>
  bool run(int64_t frame, int top, int bottom) {
    const Window window(args_, frame);
    columns_.fill(window.columns(args_), 0, args_.out_width);
    rows_.fill(window.rows(args_), top, bottom - top);
    first_ = columns_.taps[0].first;
    span_ = columns_.taps[args_.out_width - 1].end - first_;

    const int64_t *fs = args_.frame_strides, *ms = args_.mask_strides;
    const bool is_dense = span_ >= kLanes && ms[2] == 1;
    const bool is_packed = args_.channels == 3 && fs[2] == 3 && fs[3] == 1 && span_ >= kLanes;
    const int together = is_packed ? 3 : 1;
    bool has_nan = false;
    const float* weights = rows_.weights;
    for (int row = top; row < bottom; row += kLanes) {
      const Taps* taps = rows_.taps + (row - top);
      const int rows = min(kLanes, bottom - row);
      for (int64_t channel = 0; channel < args_.channels; channel += together) {
        const Source<Mask> source{
            reinterpret_cast<const Byte*>(args_.frames) + frame * fs[0] + first_ * fs[2] + channel * fs[3],
            static_cast<const Mask*>(args_.masks) + frame * ms[0] + first_ * ms[2], fs[1], ms[1]};
        if (is_packed && is_dense) {
          filter_rows<3, true, true>(source, taps, weights, rows);
        } else if (is_packed) {
          filter_rows<3, true, false>(source, taps, weights, rows);
        } else if (fs[2] == 1 && is_dense) {
          filter_rows<1, true, true>(source, taps, weights, rows);
        } else if (fs[2] == 1 && span_ >= kLanes) {
          filter_rows<1, true, false>(source, taps, weights, rows);
        } else if (is_dense) {
          filter_rows<1, false, true>(source, taps, weights, rows);
        } else {
          filter_rows<1, false, false>(source, taps, weights, rows);
        }
        for (int c = 0; c < together; ++c) {
          const int64_t plane = frame * args_.channels + channel + c;
          float* out = args_.out + (plane * args_.out_height + row) * args_.out_width;
          has_nan |= filter_columns(channel_band(c), output_gain<Mask>(window), out, rows);
        }
      }
      for (int r = 0; r < rows; ++r) weights += taps[r].end - taps[r].first;
    }
    return has_nan;
  }

 private:
  template <typename T>
  T* take(int64_t count) {
    T* taken = reinterpret_cast<T*>(end_);
    end_ += round_up(count * sizeof(T), 64);
    return taken;
  }

  Vec* channel_band(int channel) const { return band_ + channel * round_up(span_, kLanes); }

  // The last square of a band steps back, so that it ends where the window does.
  int square_start(int x) const { return max(0, min(x, span_ - kLanes)); }

  // Fills the band: row r of the square that starts near column x goes to band[x + r].
  template <int Channels, bool DensePixels, bool DenseMask, typename Mask>
  __attribute__((noinline)) void filter_rows(const Source<Mask> source, const Taps* taps,
                                             const float* weights, int rows) const {
    const int64_t pixel_step = DensePixels ? Channels : args_.frame_strides[2];
    const int64_t mask_step = DenseMask ? 1 : args_.mask_strides[2];
    const int span = span_, lanes = min(kLanes, span), last = square_start(span);
    const int64_t plane = round_up(span, kLanes);
    Vec* const band = band_;
    for (int r = 0; r < kLanes; ++r) {
      const int count = r < rows ? taps[r].end - taps[r].first : 0;
      Source<Mask> top = source;
      top.descend(r < rows ? taps[r].first : 0);
      const int64_t pixels_ahead = count * source.pixel_row, mask_ahead = count * source.mask_row;
      for (int x = 0; x < span; x += kLanes) {
        Source<Mask> at = top;
        at.pixels += min(x, last) * pixel_step, at.mask += min(x, last) * mask_step;
        Vec sums[Channels] = {};
        for (int tap = 0; tap < count; ++tap, at.descend(1)) {
          // Every row starts a new page, where the hardware's prefetcher has to start over.
          __builtin_prefetch(at.pixels + pixels_ahead, 0, 2);
          __builtin_prefetch(at.mask + mask_ahead, 0, 2);
          Vec pixels[Channels];
          if constexpr (DensePixels) {
            read_pixels(at.pixels, pixels);
          } else {
            pixels[0] = gather(at.pixels, pixel_step, lanes);
          }
          const Vec weight = weights[tap] * (DenseMask ? read(at.mask) : gather(at.mask, mask_step, lanes));
          for (int c = 0; c < Channels; ++c) sums[c] += weight * pixels[c];
        }
        for (int c = 0; c < Channels; ++c) band[c * plane + x + r] = sums[c];
      }
      weights += count;
    }
  }

  // Returns whether it wrote a NaN.
  __attribute__((noinline)) bool filter_columns(Vec* band, float gain, float* out, int rows) const {
    Vec square[kLanes];
    for (int x = 0; x < span_; x += kLanes) {
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) square[i] = band[x + i];
      transpose(square);
      Vec* to = band + square_start(x);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) to[i] = square[i];
    }

    Vec total{};
    const float* weights = columns_.weights;
    const int width = args_.out_width;
    for (int left = 0; left < width; left += kLanes) {
      const int columns = min(kLanes, width - left);
      Vec finished[kLanes];
      for (int i = 0; i < columns; ++i) {
        const Taps& taps = columns_.taps[left + i];
        Vec sum{};
        for (int x = taps.first - first_; x < taps.end - first_; ++x) sum += *weights++ * band[x];
        total += finished[i] = finish(sum, gain);
      }
      for (int i = columns; i < kLanes; ++i) finished[i] = Vec{};
      transpose(finished);
      for (int r = 0; r < rows; ++r) store(out + int64_t(r) * width + left, finished[r], columns);
    }
    const float check = sum_lanes(total);
    return check != check;
  }

  const Args& args_;
  uintptr_t end_;
  Vec* band_;
  Filter columns_, rows_;
  int first_, span_;  // the columns of the frame that the window reads
};

// A thread is worth waking for some microseconds of work.
int useful_threads(const Args& args, int threads) {
  constexpr double kPixelsPerThread = 1 << 16;
  double pixels = 0;
  for (int64_t frame = 0; frame < args.count && pixels < threads * kPixelsPerThread; ++frame) {
    const double step = Window(args, frame).step, outputs = double(args.out_height) * args.out_width;
    pixels += args.channels * (min(step * step * outputs, double(args.height) * args.width) + 4 * outputs);
  }
  return clamp<double>(pixels / kPixelsPerThread, 1, threads);
}

}  // namespace
}  // namespace gaitfast::GAITFAST_ISA

template <>
void gaitfast::crop::run_cpu<gaitfast::kIsa>(const Args& args, int threads) {
  using namespace GAITFAST_ISA;
  threads = useful_threads(args, threads);
  // Whole frames make the best tasks, unless they are too few to share out evenly.
  const int task_rows = threads == 1 || args.count >= 4 * threads ? args.out_height : kLanes;
  const int64_t parts = ceil_div(args.out_height, task_rows);
  const int64_t bytes = Cropper(args, 0).end();
  const Scratch scratch(threads * bytes / sizeof(float));
  bool has_nan = false;
#pragma omp parallel num_threads(threads) reduction(| : has_nan) if (threads > 1)
  {
    Cropper cropper(args, reinterpret_cast<uintptr_t>(scratch.data) + omp_get_thread_num() * bytes);
#pragma omp for schedule(guided) nowait
    for (int64_t task = 0; task < args.count * parts; ++task) {
      const int top = task % parts * task_rows, bottom = min(top + task_rows, args.out_height);
      with_mask_type(args.mask_type,
                     [&](auto mask) { has_nan |= cropper.run<decltype(mask)>(task / parts, top, bottom); });
    }
  }
  if (has_nan && args.has_nan) *args.has_nan = 1;
}
