#include "binding.h"

void gaitfast::bind_langevin(py::module_&) {}
