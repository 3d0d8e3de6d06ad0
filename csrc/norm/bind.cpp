#include "binding.h"
#include "norm/norm.h"

void gaitfast::bind_norm(py::module_& module) {
  py::class_<Norm>(module, "Norm")
      .def(py::init([](int64_t pixels, int64_t channels, Address x, Address mean, Address scale,
                       Address shift, float slope) {
        return Norm{pixels,
                    channels,
                    pointer<float>(x),
                    pointer<float>(mean),
                    pointer<float>(scale),
                    pointer<float>(shift),
                    slope};
      }));
  module.def(
      "measure_moments",
      [](Runtime runtime, int64_t pixels, int64_t channels, Address x, Address mean, Address variance) {
        measure_moments(runtime, {pixels, channels, pointer<float>(x), nullptr, nullptr, nullptr, 0},
                        pointer<float>(mean), pointer<float>(variance));
      },
      ReleaseGil());
  module.def(
      "activate",
      [](Runtime runtime, const Norm& norm, Address y) { activate(runtime, norm, pointer<float>(y)); },
      ReleaseGil());
  module.def(
      "differentiate_norm",
      [](Runtime runtime, const Norm& norm, Address y, Address inverse_variance, Address x, Address scale,
         Address shift) {
        differentiate_norm(runtime, norm,
                           {pointer<float>(y), pointer<float>(inverse_variance), pointer<float>(x),
                            pointer<float>(scale), pointer<float>(shift)});
      },
      ReleaseGil());
}
