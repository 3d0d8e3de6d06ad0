// The per-pixel steps of preparing silhouettes. They skip the flat stretches that make up most of one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

namespace gaitfast {

// Undoes PNG's row filters for 8-bit grey. Returns false at a filter type that PNG doesn't define.
// rows: [height, 1 + width], each led by its filter type. image: [height, width], written.
bool unfilter_png(const uint8_t* rows, uint8_t* image, size_t height, size_t width);

// The rectangle [x1, x2) x [y1, y2) around the pixels that aren't black, and the brightest value: 0 if none.
struct Bounds {
  int32_t x1, y1, x2, y2;
  uint8_t peak;
};

// mask: [height, width].
Bounds find_bounds(const uint8_t* mask, int32_t height, int32_t width);

// Foreground pixels [x1, x2) of row y. Runs that touch, diagonally too, share a blob.
struct Run {
  int32_t y, x1, x2, blob;
};

// The runs of pixels >= 128 in reading order, with blobs numbered from 0 in the order of their first runs.
// mask: [height, width].
std::vector<Run> label_runs(const uint8_t* mask, int32_t height, int32_t width);

constexpr uint64_t kEveryByte = 0x0101010101010101;

inline uint64_t eight_bytes(const uint8_t* bytes) {
  uint64_t word;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

}  // namespace gaitfast
