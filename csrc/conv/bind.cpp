#include "binding.h"
#include "conv/engine.h"

void gaitfast::bind_conv(py::module_& module) {
  py::class_<Images>(module, "Images")
      .def(py::init([](Address data, int64_t image, int64_t channel, int64_t row, int64_t column) {
        return Images{pointer<float>(data), image, channel, row, column};
      }));
}
