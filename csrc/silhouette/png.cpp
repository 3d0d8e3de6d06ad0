#include <algorithm>
#include <cstdlib>

#include "silhouette/silhouette.h"

namespace gaitfast {
namespace {

enum Filter : uint8_t { kNone, kSub, kUp, kAverage, kPaeth };

int paeth(int left, int up, int corner) {
  const int to_left = std::abs(up - corner), to_up = std::abs(left - corner);
  const int to_corner = std::abs(left + up - 2 * corner);
  return to_left <= to_up && to_left <= to_corner ? left : to_up <= to_corner ? up : corner;
}

// The filters in which a pixel depends on its left neighbour.
template <Filter filter>
void unfilter_serially(const uint8_t* deltas, const uint8_t* above, uint8_t* row, size_t width) {
  uint8_t left = 0, corner = 0;
  for (size_t x = 0; x < width;) {
    // With no deltas Sub repeats the left pixel, and so does Paeth below a flat stretch.
    if (filter != kAverage && x + 8 <= width && eight_bytes(deltas + x) == 0 &&
        (filter == kSub || eight_bytes(above + x) == corner * kEveryByte)) {
      std::memset(row + x, left, 8);
      x += 8;
      continue;
    }
    for (const size_t end = std::min(x + 8, width); x < end; ++x) {
      const uint8_t up = above[x];
      const int guess = filter == kSub       ? left
                        : filter == kAverage ? (left + up) / 2
                                             : paeth(left, up, corner);
      row[x] = left = static_cast<uint8_t>(deltas[x] + guess);
      corner = up;
    }
  }
}

}  // namespace

bool unfilter_png(const uint8_t* rows, uint8_t* image, size_t height, size_t width) {
  const std::vector<uint8_t> black(width);
  const uint8_t* above = black.data();
  for (size_t y = 0; y < height; ++y) {
    const uint8_t* deltas = rows + y * (width + 1) + 1;
    uint8_t* row = image + y * width;
    switch (deltas[-1]) {
      case kNone:
        std::copy_n(deltas, width, row);
        break;
      case kUp:
        for (size_t x = 0; x < width; ++x) row[x] = static_cast<uint8_t>(deltas[x] + above[x]);
        break;
      case kSub:
        unfilter_serially<kSub>(deltas, above, row, width);
        break;
      case kAverage:
        unfilter_serially<kAverage>(deltas, above, row, width);
        break;
      case kPaeth:
        unfilter_serially<kPaeth>(deltas, above, row, width);
        break;
      default:
        return false;
    }
    above = row;
  }
  return true;
}

}  // namespace gaitfast
