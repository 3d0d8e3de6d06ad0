#include "binding.h"

void gaitfast::bind_lstm(py::module_&) {}
