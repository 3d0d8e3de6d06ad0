#include <array>

#include "binding.h"
#include "conv/batch.h"

void gaitfast::bind_conv(py::module_& module) {
  py::class_<Activation>(module, "Activation")
      .def(py::init([](float slope, Address scale, Address shift, Address post_scale, Address post_shift) {
        return Activation{slope, pointer<float>(scale), pointer<float>(shift), pointer<float>(post_scale),
                          pointer<float>(post_shift)};
      }));
  using Sizes = std::array<int64_t, 4>;
  py::class_<ConvCall>(module, "ConvCall")
      .def(py::init([](Address coarse, Sizes coarse_sizes, bool coarse_is_planar, Address fine,
                       Sizes fine_sizes, bool fine_is_planar, bool allow_bfloat16) {
        const auto [images, channels, height, width] = coarse_sizes;
        return ConvCall{{channels, fine_sizes[1], height, width, fine_sizes[2], fine_sizes[3]},
                        images,
                        {pointer<float>(coarse), coarse_is_planar},
                        {pointer<float>(fine), fine_is_planar},
                        allow_bfloat16};
      }));
  module.def(
      "convolve",
      [](Runtime runtime, const ConvCall& call, bool is_up, Address weight, Address bias,
         const Activation* activation) {
        convolve(runtime, call, is_up ? Direction::up : Direction::down, pointer<const float>(weight),
                 pointer<const float>(bias), activation);
      },
      ReleaseGil());
  module.def(
      "conv_weight_gradient",
      [](Runtime runtime, const ConvCall& call, Address gradient) {
        weight_gradient(runtime, call, pointer<float>(gradient));
      },
      ReleaseGil());
}
