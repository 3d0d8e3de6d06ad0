#include <pybind11/numpy.h>

#include <limits>
#include <string_view>

#include "binding.h"
#include "silhouette/silhouette.h"

namespace gaitfast {
namespace {

using Image = py::array_t<uint8_t, py::array::c_style>;

void check_mask(const Image& mask) {
  if (mask.ndim() != 2 || mask.size() > std::numeric_limits<int32_t>::max() / 2) {
    throw py::value_error("mask must have two dimensions and under 2^30 pixels");
  }
}

}  // namespace

// These take the contents of users' files, so they check sizes here instead of trusting an address.
void bind_silhouette(py::module_& module) {
  module.def("unfilter_png", [](std::string_view rows, uint32_t height, uint32_t width) {
    if (rows.size() != height * (uint64_t{width} + 1)) throw py::value_error("rows don't fill the image");
    Image image({size_t{height}, size_t{width}});
    if (!unfilter_png(reinterpret_cast<const uint8_t*>(rows.data()), image.mutable_data(), height, width)) {
      throw py::value_error("unknown row filter");
    }
    return image;
  });

  module.def("find_bounds", [](const Image& mask) {
    check_mask(mask);
    const Bounds bounds = find_bounds(mask.data(), mask.shape(0), mask.shape(1));
    return py::make_tuple(bounds.x1, bounds.y1, bounds.x2, bounds.y2, bounds.peak);
  });

  module.def("label_runs", [](const Image& mask) {
    check_mask(mask);
    const std::vector<Run> runs = label_runs(mask.data(), mask.shape(0), mask.shape(1));
    return py::array_t<int32_t>({runs.size(), size_t{4}}, reinterpret_cast<const int32_t*>(runs.data()));
  });
}

}  // namespace gaitfast
