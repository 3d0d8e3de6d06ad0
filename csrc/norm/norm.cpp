#include "norm/norm.h"

#include <algorithm>
#include <vector>

namespace gaitfast {
namespace {

constexpr int64_t kBlock = 256;  // pixels summed in float32 before the sums move to float64

int64_t padded_channels(const Norm& norm) { return (norm.channels + 15) / 16 * 16; }

// Two sums for each channel, one after the other. `kernel(block, first, second)` adds a block's to zeros, and
// `fold(block, channel, first, second, totals)` adds those to a thread's pair of totals.
template <typename Kernel, typename Fold>
std::vector<double> sum_blocks(int threads, const Norm& norm, Kernel kernel, Fold fold) {
  const int64_t padded = padded_channels(norm);
  std::vector<double> totals(threads * 2 * padded);
  Team::run(threads, {0, 2 * padded}, [&](const Team& team) {
    const Range mine = team.split(norm.pixels);
    double* own = &totals[team.rank * 2 * padded];
    for (int64_t pixel = mine.begin; pixel < mine.end; pixel += kBlock) {
      const Range block{pixel, std::min(pixel + kBlock, mine.end)};
      std::fill_n(team.own, 2 * padded, 0.f);
      kernel(block, team.own, team.own + padded);
      for (int64_t c = 0; c < norm.channels; ++c)
        fold(block, c, team.own[c], team.own[padded + c], own + 2 * c);
    }
  });
  for (size_t i = 2 * padded; i < totals.size(); ++i) totals[i % (2 * padded)] += totals[i];
  return totals;
}

}  // namespace

// Deviations from each block's first pixel keep float32 from cancelling where the mean dwarfs the spread.
void measure_moments(Runtime runtime, const Norm& norm, float* mean, float* variance) {
  const auto centre = [&](Range block) { return norm.x + block.begin * norm.channels; };
  const std::vector<double> totals = sum_blocks(
      runtime.threads, norm,
      [&](Range block, float* first, float* second) {
        dispatch(runtime.isa,
                 [&](auto tag) { sum_deviations<tag.value>(norm, block, centre(block), first, second); });
      },
      [&](Range block, int64_t c, double first, double second, double* total) {
        const double offset = double{centre(block)[c]} - norm.x[c], count = block.end - block.begin;
        total[0] += first + count * offset;
        total[1] += second + offset * (2 * first + count * offset);
      });
  for (int64_t c = 0; c < norm.channels; ++c) {
    const double offset = totals[2 * c] / norm.pixels;
    mean[c] = static_cast<float>(norm.x[c] + offset);
    variance[c] = static_cast<float>(std::max(totals[2 * c + 1] / norm.pixels - offset * offset, 0.0));
  }
}

void activate(Runtime runtime, const Norm& norm, float* y) {
  Team::run(runtime.threads, {}, [&](const Team& team) {
    dispatch(runtime.isa, [&](auto tag) { activate_pixels<tag.value>(norm, team.split(norm.pixels), y); });
  });
}

void differentiate_norm(Runtime runtime, const Norm& norm, const NormGradients& gradients) {
  const std::vector<double> totals = sum_blocks(
      runtime.threads, norm,
      [&](Range block, float* first, float* second) {
        dispatch(runtime.isa,
                 [&](auto tag) { sum_gradients<tag.value>(norm, block, gradients.y, first, second); });
      },
      [](Range, int64_t, double first, double second, double* total) {
        total[0] += first;
        total[1] += second;
      });
  std::vector<float> offset(padded_channels(norm)), tilt(padded_channels(norm));
  for (int64_t c = 0; c < norm.channels; ++c) {
    gradients.shift[c] = static_cast<float>(totals[2 * c]);
    gradients.scale[c] = static_cast<float>(totals[2 * c + 1]);
    if (!gradients.inverse_variance) continue;
    offset[c] = gradients.shift[c] / norm.pixels;
    tilt[c] = gradients.scale[c] / norm.pixels * gradients.inverse_variance[c];
  }
  Team::run(runtime.threads, {}, [&](const Team& team) {
    dispatch(runtime.isa, [&](auto tag) {
      write_gradient<tag.value>(norm, team.split(norm.pixels), gradients.y, offset.data(), tilt.data(),
                                gradients.x);
    });
  });
}

}  // namespace gaitfast
