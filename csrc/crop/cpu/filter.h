// The filter along one axis as a table.
#pragma once

#include "crop/sampling.h"
#include "simd/vec.h"

namespace gaitfast::GAITFAST_ISA {

// Every output that meets the frame gets the same number of taps, so that the loops over them are predicted.
// The extra taps weigh nothing, and lie on pixels that other outputs read.
struct Filter {
  crop::Taps* taps;         // [outputs]; after `fill`, only `first` means anything
  float* weights;           // [most_weights]
  int begin = 0, end = 0;   // the outputs that meet the frame
  int first = 0, span = 0;  // the pixels that they read
  int count = 0;            // of each one's taps

  // With a step of s pixels, at most pixels / s + 3 outputs meet the frame, with at most 2 s + 2 taps each.
  static int64_t most_weights(int pixels, int outputs) { return 7 * pixels + 2 * outputs + kLanes; }

  GAITFAST_INLINE int taps_of(int output) const { return output >= begin && output < end ? count : 0; }
  GAITFAST_INLINE const float* weights_of(int output) const { return weights + (output - begin) * count; }

  // For the outputs from `from` up to `to`.
  void fill(const crop::Axis axis, int from, int to) {
    crop::Taps* const table = taps;
    int most = 0, lowest = axis.pixels, stop = 0;
    for (int i = from; i < to; ++i) {
      table[i] = axis.taps(i);
      most = max(most, table[i].end - table[i].first);
      lowest = min(lowest, table[i].first), stop = max(stop, table[i].end);
    }
    first = lowest, span = stop - first, count = most;
    for (begin = from; begin < to && table[begin].first == table[begin].end;) ++begin;
    for (end = to; end > begin && table[end - 1].first == table[end - 1].end;) --end;

    float* row = weights;
    for (int i = begin, last = end; i < last; ++i, row += most) {
      const crop::Taps own = table[i];
      const int start = table[i].first = min(own.first, stop - most);
      for (int done = 0; done < most; done += kLanes) {
        const Vec tap = lane_numbers() + float(start + done - own.first);
        const Vec weight = tap < 0.f ? Vec{} : own.weight(tap);
        store(row + done, tap < float(own.end - own.first) ? weight : Vec{});
      }
    }
  }
};

}  // namespace gaitfast::GAITFAST_ISA
