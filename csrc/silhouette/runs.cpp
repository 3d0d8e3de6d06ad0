#include <algorithm>

#include "silhouette/silhouette.h"

namespace gaitfast {
namespace {

// The first column from x on whose pixel is not of the given kind, or the width.
template <bool foreground>
int32_t skip(const uint8_t* row, int32_t x, int32_t width) {
  constexpr uint64_t high_bits = 0x80 * kEveryByte;
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a word's lowest byte must be its first pixel");
  for (; x + 8 <= width; x += 8) {
    const uint64_t others = (eight_bytes(row + x) & high_bits) ^ (foreground ? high_bits : 0);
    if (others != 0) return x + __builtin_ctzll(others) / 8;
  }
  while (x < width && (row[x] >= 128) == foreground) ++x;
  return x;
}

// Union-find. Until the blobs are numbered, `blob` is the index of an earlier run of the blob, or the run's
// own.
int32_t first_run(std::vector<Run>& runs, int32_t index) {
  while (runs[index].blob != index) index = runs[index].blob = runs[runs[index].blob].blob;
  return index;
}

void join(std::vector<Run>& runs, int32_t a, int32_t b) {
  a = first_run(runs, a);
  b = first_run(runs, b);
  runs[std::max(a, b)].blob = std::min(a, b);
}

}  // namespace

Bounds find_bounds(const uint8_t* mask, int32_t height, int32_t width) {
  const std::vector<uint8_t> black(width);
  const auto row = [&](int32_t y) { return mask + static_cast<size_t>(y) * width; };
  const auto is_black = [&](int32_t y) { return std::equal(black.begin(), black.end(), row(y)); };
  Bounds bounds{0, 0, width, height, 0};
  while (bounds.y1 < height && is_black(bounds.y1)) ++bounds.y1;
  if (bounds.y1 == height) return bounds;
  while (is_black(bounds.y2 - 1)) --bounds.y2;

  std::vector<uint8_t> columns(width);  // the brightest pixel of each
  for (int32_t y = bounds.y1; y < bounds.y2; ++y) {
    std::transform(columns.begin(), columns.end(), row(y), columns.begin(),
                   [](uint8_t a, uint8_t b) { return std::max(a, b); });
  }
  while (columns[bounds.x1] == 0) ++bounds.x1;
  while (columns[bounds.x2 - 1] == 0) --bounds.x2;
  bounds.peak = *std::max_element(columns.begin() + bounds.x1, columns.begin() + bounds.x2);
  return bounds;
}

std::vector<Run> label_runs(const uint8_t* mask, int32_t height, int32_t width) {
  std::vector<Run> runs;
  runs.reserve(2 * static_cast<size_t>(height));
  int32_t count = 0, above = 0;  // `above` walks along the runs of the previous row
  for (int32_t y = 0; y < height; ++y) {
    const uint8_t* row = mask + static_cast<size_t>(y) * width;
    const int32_t row_start = count;
    for (int32_t x1 = skip<false>(row, 0, width); x1 < width; ++count) {
      const int32_t x2 = skip<true>(row, x1, width);
      runs.push_back({y, x1, x2, count});
      while (above < row_start && runs[above].x2 < x1) ++above;
      for (int32_t other = above; other < row_start && runs[other].x1 <= x2; ++other)
        join(runs, other, count);
      x1 = skip<false>(row, x2, width);
    }
    above = row_start;
  }
  for (int32_t index = 0, blobs = 0; index < count; ++index) {
    const int32_t earlier = runs[index].blob;
    runs[index].blob = earlier == index ? blobs++ : runs[earlier].blob;
  }
  return runs;
}

}  // namespace gaitfast
