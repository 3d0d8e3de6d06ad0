"""Launch code of the C++ kernels: Python allocates, the kernel fills."""
