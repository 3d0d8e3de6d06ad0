#include <pybind11/numpy.h>

#include <algorithm>

#include "binding.h"
#include "hulls/hulls.h"

void gaitfast::bind_hulls(py::module_& module) {
  using Hulls = py::array_t<float, py::array::c_style | py::array::forcecast>;
  module.def("draw_hulls", [](const Hulls& hulls, uint32_t height, uint32_t width) {
    if (hulls.ndim() != 3 || hulls.shape(2) * sizeof(float) != sizeof(Hull)) {
      throw py::value_error("hulls must have the shape [frames, parts, 11]");
    }
    const int64_t frames = hulls.shape(0), parts = hulls.shape(1), area = int64_t{height} * width;
    py::array_t<uint8_t> images({frames, int64_t{height}, int64_t{width}});
    const Hull* first = reinterpret_cast<const Hull*>(hulls.data());
    uint8_t* pixels = images.mutable_data();
    {
      py::gil_scoped_release released;
      std::fill_n(pixels, frames * area, 0);
      for (int64_t frame = 0; frame < frames; ++frame) {
        draw_hulls(first + frame * parts, parts, pixels + frame * area, height, width);
      }
    }
    return images;
  });
}
