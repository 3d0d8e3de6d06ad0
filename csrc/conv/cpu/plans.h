// The two ways to run a layer, between which `plan_conv` chooses.
#pragma once

#include "conv/engine.h"

namespace gaitfast::GAITFAST_ISA {

ConvPlan plan_thin(const ConvShape& shape);
ConvPlan plan_tiled(const ConvShape& shape, int64_t images, bool allow_bfloat16);

}  // namespace gaitfast::GAITFAST_ISA
