#include "binding.h"

void gaitfast::bind_conv(py::module_&) {}
