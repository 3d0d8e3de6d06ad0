#include "binding.h"

void gaitfast::bind_crop(py::module_&) {}
