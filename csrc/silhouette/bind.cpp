#include <pybind11/numpy.h>

#include <limits>
#include <string_view>

#include "binding.h"
#include "silhouette/silhouette.h"

namespace gaitfast {

// These take the contents of users' files, so they check sizes here instead of trusting an address.
void bind_silhouette(py::module_& module) {
  using Image = py::array_t<uint8_t, py::array::c_style>;

  module.def("unfilter_png", [](std::string_view rows, uint32_t height, uint32_t width) {
    if (rows.size() != height * (uint64_t{width} + 1)) throw py::value_error("rows don't fill the image");
    Image image({size_t{height}, size_t{width}});
    if (!unfilter_png(reinterpret_cast<const uint8_t*>(rows.data()), image.mutable_data(), height, width)) {
      throw py::value_error("unknown row filter");
    }
    return image;
  });

  module.def("label_runs", [](const Image& mask) {
    if (mask.ndim() != 2 || mask.size() > std::numeric_limits<int32_t>::max() / 2) {
      throw py::value_error("mask must have two dimensions and under 2^30 pixels");
    }
    const std::vector<Run> runs = label_runs(mask.data(), mask.shape(0), mask.shape(1));
    return py::array_t<int32_t>({runs.size(), size_t{4}}, reinterpret_cast<const int32_t*>(runs.data()));
  });
}

}  // namespace gaitfast
