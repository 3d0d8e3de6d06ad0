#include "simd/gemm.h"
#include "simd/math.h"
