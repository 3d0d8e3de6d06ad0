#include "hulls/hulls.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

namespace gaitfast {
namespace {

constexpr int kCorners = 20;  // an ellipse's polygon is then within 1.3% of its radius

struct Point {
  float x, y;
};

using Polygon = std::array<Point, kCorners>;

Polygon unit_circle() {
  Polygon circle;
  for (int i = 0; i < kCorners; ++i) {
    const float angle = 6.2831853f * i / kCorners;
    circle[i] = {std::cos(angle), std::sin(angle)};
  }
  return circle;
}

// The ellipse's farthest point in direction d.
Point farthest(const Ellipse& e, Point d) {
  const float x = e.xx * d.x + e.xy * d.y, y = e.xy * d.x + e.yy * d.y;
  const float scale = 1 / std::sqrt(std::max(x * d.x + y * d.y, 1e-12f));
  return {e.x + x * scale, e.y + y * scale};
}

Polygon corners(const Hull& hull) {
  static const Polygon directions = unit_circle();
  Polygon polygon;
  for (int i = 0; i < kCorners; ++i) {
    const Point d = directions[i], a = farthest(hull.ends[0], d), b = farthest(hull.ends[1], d);
    polygon[i] = (a.x - b.x) * d.x + (a.y - b.y) * d.y > 0 ? a : b;
  }
  return polygon;
}

// How many of `size` pixels have their centres before this position. NaN gives 0.
int64_t pixels_before(float position, int64_t size) {
  return position > 0 ? (position < size ? std::min(static_cast<int64_t>(position + 0.5f), size) : size) : 0;
}

}  // namespace

void draw_hulls(const Hull* hulls, int64_t count, uint8_t* image, int64_t height, int64_t width) {
  std::vector<int64_t> left(height), right(height);
  for (const Hull* hull = hulls; hull != hulls + count; ++hull) {
    if (!(hull->label >= 1 && hull->label <= 255)) continue;
    const Polygon polygon = corners(*hull);
    int64_t top = height, bottom = 0;
    for (int i = 0; i < kCorners; ++i) {
      const Point a = polygon[i], b = polygon[(i + 1) % kCorners];
      const int64_t from = pixels_before(a.y, height), to = pixels_before(b.y, height);
      if (from == to) continue;
      std::vector<int64_t>& side = from < to ? right : left;  // the corners go clockwise on the screen
      const float slope = (b.x - a.x) / (b.y - a.y);
      for (int64_t y = std::min(from, to); y < std::max(from, to); ++y) {
        side[y] = pixels_before(a.x + slope * (y + 0.5f - a.y), width);
      }
      top = std::min({top, from, to});
      bottom = std::max({bottom, from, to});
    }
    for (int64_t y = top; y < bottom; ++y) {
      if (left[y] < right[y]) std::memset(image + y * width + left[y], hull->label, right[y] - left[y]);
    }
  }
}

}  // namespace gaitfast
