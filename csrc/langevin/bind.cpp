#include "binding.h"
#include "langevin/chains.h"

namespace {

// Python handles signals on no other.
bool is_main_thread() {
  const auto threading = pybind11::module_::import("threading");
  return threading.attr("main_thread")().attr("ident").cast<unsigned long>() == PyThread_get_thread_ident();
}

void handle_signals() {
  const pybind11::gil_scoped_acquire gil;
  if (PyErr_CheckSignals()) throw pybind11::error_already_set();
}

void carry_on() {}

}  // namespace

void gaitfast::bind_langevin(py::module_& module) {
  py::class_<Images>(module, "Images")
      .def(py::init([](Address data, int64_t image, int64_t channel, int64_t row, int64_t column) {
        return Images{pointer<float>(data), image, channel, row, column};
      }));
  py::class_<GeneratorLayer>(module, "GeneratorLayer")
      .def(py::init([](Address weight, int64_t channels, Activation activation) {
        return GeneratorLayer{pointer<const float>(weight), channels, activation};
      }));
  py::class_<View>(module, "View")
      .def(py::init([](std::vector<GeneratorLayer> layers, int64_t height, int64_t width, bool is_dense,
                       int squash, Images targets, Images mask) {
        return View{std::move(layers), height, width, is_dense, static_cast<Squash>(squash), targets, mask};
      }));
  module.def("langevin",
             [](Runtime runtime, const std::vector<View>& views, Address z, Address ids, int64_t count,
                int64_t components, int64_t seed, int64_t first_step, int64_t steps, double step_size,
                double sigma, double noise, bool allow_bfloat16) {
               const auto pause = is_main_thread() ? handle_signals : carry_on;
               const py::gil_scoped_release release;
               run_chains(runtime, views,
                          {pointer<float>(z), pointer<const int64_t>(ids), count, components, seed,
                           first_step, steps, step_size, sigma, noise, allow_bfloat16},
                          pause);
             });
}
