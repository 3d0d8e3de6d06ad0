// The layout of a tiled layer's weights: [panel of columns][group of the depth][tap][kLanes][kPanel].
//
// Going up, the depth is the coarse channels and the columns are (parity, fine channel). Going down it is the
// other way round. The weight gradient is summed in the layout for going up.
#pragma once

#include "conv/cpu/products.h"
#include "conv/engine.h"

namespace gaitfast::GAITFAST_ISA {

struct Panels {
  int64_t coarse_vecs, fine_vecs;  // vectors of channels
  int64_t column_vecs, count;
  int64_t run, groups;  // of the depth

  Panels(const ConvShape& shape, Direction direction)
      : coarse_vecs(ceil_div(shape.coarse_channels, kLanes)),
        fine_vecs(ceil_div(shape.fine_channels, kLanes)),
        column_vecs(direction == Direction::up ? kParities * fine_vecs : coarse_vecs),
        count(ceil_div(column_vecs, kPanelVecs)),
        run(direction == Direction::up ? shape.coarse_channels : shape.fine_channels),
        groups(direction == Direction::up ? coarse_vecs : kParities * fine_vecs) {}

  int64_t offset(int64_t panel) const { return panel * groups * kGroupFloats; }
  Panel at(const float* packed, int64_t panel) const {
    return {packed + offset(panel),
            static_cast<int>(min<int64_t>(kPanelVecs, column_vecs - panel * kPanelVecs)), run};
  }
};

void pack_panels(const ConvShape& shape, const Team& team, const float* weight, Direction direction,
                 float* packed);
void unpack_panels(const ConvShape& shape, const Team& team, const float* packed, float* weight);

}  // namespace gaitfast::GAITFAST_ISA
