// What the bindings of all ops share. Python allocates and checks every tensor, and passes its address.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>

#include "simd/dispatch.h"

namespace gaitfast {

namespace py = pybind11;

using Address = std::uintptr_t;  // a tensor's data_ptr(); 0 for an absent one
using ReleaseGil = py::call_guard<py::gil_scoped_release>;

template <typename T>
T* pointer(Address address) {
  return reinterpret_cast<T*>(address);
}

void bind_conv(py::module_& module);
void bind_crop(py::module_& module);
void bind_hulls(py::module_& module);
void bind_langevin(py::module_& module);
void bind_lstm(py::module_& module);
void bind_matmul(py::module_& module);
void bind_norm(py::module_& module);
void bind_pool(py::module_& module);
void bind_silhouette(py::module_& module);

}  // namespace gaitfast
