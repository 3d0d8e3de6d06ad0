#include "binding.h"
#include "pool/pool.h"

void gaitfast::bind_pool(py::module_& module) {
  using Sizes = std::array<int64_t, 5>;  // clips, channels, frames, rows, columns
  py::class_<Maps>(module, "Maps")
      .def(py::init([](Address data, bool is_bfloat16, bool is_channels_last, Sizes shape, Sizes strides) {
        return Maps{pointer<void>(data), is_bfloat16, is_channels_last, shape[0],  shape[1], shape[2],
                    shape[3] * shape[4], strides[0],  strides[1],       strides[2]};
      }));
  module.def(
      "pool",
      [](Runtime runtime, bool is_backward, Maps x, Address lengths, bool takes_max, bool takes_mean,
         int64_t strips, bool keeps_pixels, Address pooled, Address max_frames, Address max_pixels) {
        const Pool call{x,
                        pointer<int64_t>(lengths),
                        takes_max,
                        takes_mean,
                        strips,
                        keeps_pixels,
                        pointer<float>(pooled),
                        pointer<int32_t>(max_frames),
                        pointer<int32_t>(max_pixels)};
        dispatch(runtime.isa, [&](auto tag) {
          (is_backward ? pool_backward<tag.value> : pool<tag.value>)(call, runtime.threads);
        });
      },
      ReleaseGil());
  module.def(
      "pool_walks",
      [](Runtime runtime, Address x, int64_t walks, int64_t frames, int64_t size, int64_t clip_frames,
         int64_t frame_step, Address pooled) {
        const WalkPool call{pointer<float>(x),     walks, frames, size, clip_frames, frame_step,
                            pointer<float>(pooled)};
        dispatch(runtime.isa, [&](auto tag) { pool_walks<tag.value>(call, runtime.threads); });
      },
      ReleaseGil());
}
