// Draws the synthetic walkers, whose parts are each the convex hull of two ellipses.
#pragma once

#include <cstdint>

namespace gaitfast {

// The points p with (p - centre)' S^-1 (p - centre) <= 1, where S is [[xx, xy], [xy, yy]]. In pixels.
struct Ellipse {
  float x, y, xx, xy, yy;
};

struct Hull {
  Ellipse ends[2];
  float label;  // 1 to 255; a hull with any other value isn't drawn
};

// Gives a hull's label to the pixels whose centres lie in it. Later hulls cover earlier ones.
// hulls: [count]. image: [height, width], updated.
void draw_hulls(const Hull* hulls, int64_t count, uint8_t* image, int64_t height, int64_t width);

}  // namespace gaitfast
