#include "binding.h"
#include "simd/processor.h"
#include "simd/scratch.h"

using namespace gaitfast;

PYBIND11_MODULE(_native, module) {
  py::enum_<Isa>(module, "Isa")
      .value("portable", Isa::portable)
      .value("avx2", Isa::avx2)
      .value("avx512", Isa::avx512)
      .value("avx512bf16", Isa::avx512bf16);
  py::class_<Runtime>(module, "Runtime").def(py::init<Isa, int>());
  py::class_<Scratch>(module, "Scratch", py::buffer_protocol())
      .def(py::init<int64_t>())
      .def_buffer(
          [](Scratch& scratch) { return py::buffer_info(scratch.data, scratch.bytes() / sizeof(float)); });
  module.def("release_scratch", release_scratch);
  module.def("is_supported", is_supported);
  module.def("has_amx", has_amx);
  module.def("has_fast_bfloat16", has_fast_bfloat16);
#ifdef GAITFAST_CUDA
  module.attr("has_cuda") = true;
#else
  module.attr("has_cuda") = false;
#endif
  bind_conv(module);
  bind_crop(module);
  bind_hulls(module);
  bind_langevin(module);
  bind_lstm(module);
  bind_matmul(module);
  bind_norm(module);
  bind_pool(module);
  bind_silhouette(module);
}
