#include "conv/cpu/panels.h"

#include "conv/cpu/packing.h"

namespace gaitfast::GAITFAST_ISA {
namespace {

// Calls `move(strip, offset)` for this member's strips, where `offset` is the strip's start in PyTorch's
// order.
template <typename Move>
void for_each_strip(const ConvShape& shape, const Team& team, Direction direction, Move move) {
  const Panels panels(shape, direction);
  const bool is_up = direction == Direction::up;
  const int64_t columns = is_up ? shape.fine_channels : shape.coarse_channels;
  WeightStrip strip;
  strip.depth = panels.run;
  strip.column_stride = is_up ? kTaps : shape.fine_channels * kTaps;
  strip.depth_stride = is_up ? shape.fine_channels * kTaps : kTaps;
  strip.group_stride = kGroupFloats;
  const Range vecs = team.split(is_up ? panels.fine_vecs : panels.coarse_vecs);
  for (int64_t vec = vecs.begin; vec < vecs.end; ++vec) {
    strip.columns = static_cast<int>(min<int64_t>(kLanes, columns - vec * kLanes));
    for (int tap = 0; tap < kTaps; ++tap) {
      const int y = tap / 4, x = tap % 4;
      const int64_t before_parity = (y % 2 * 2 + x % 2) * panels.fine_vecs;
      const int64_t column = is_up ? before_parity + vec : vec, group = is_up ? 0 : before_parity;
      strip.offsets[tap] = panels.offset(column / kPanelVecs) + group * kGroupFloats +
                           (y / 2 * 2 + x / 2) * kTapFloats + column % kPanelVecs * kLanes;
    }
    move(strip, vec * kLanes * strip.column_stride);
  }
  team.barrier();
}

}  // namespace

void pack_panels(const ConvShape& shape, const Team& team, const float* weight, Direction direction,
                 float* packed) {
  for_each_strip(shape, team, direction, [&](const WeightStrip& strip, int64_t offset) {
    pack_strip(strip, weight + offset, packed);
  });
}

void unpack_panels(const ConvShape& shape, const Team& team, const float* packed, float* weight) {
  for_each_strip(shape, team, Direction::up, [&](const WeightStrip& strip, int64_t offset) {
    unpack_strip(strip, packed, weight + offset);
  });
}

}  // namespace gaitfast::GAITFAST_ISA
