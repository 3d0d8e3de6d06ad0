// A plain matrix product, for the layers that have no tiles.
#pragma once

#include "simd/vec.h"

namespace gaitfast::GAITFAST_ISA {

// The register tile of every product in the engine: as many rows of two vectors as leave room for operands.
constexpr int kTileRows = kRegisters == 32 ? 8 : 6;
constexpr int kPanelVecs = 2;
constexpr int kPanel = kPanelVecs * kLanes;

// c[r · c_row + n] = Σ_k a[r · a_row + k · a_step] · b[k · b_step + n]. Reads whole vectors of b.
struct Matmul {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_row, a_step;
  const float* b;
  int64_t b_step;
  float* c;
  int64_t c_row;
  bool adds;  // to what c holds

  // Memory that the next product needs, which is fetched a little at a time during this one.
  const float* upcoming;
  int64_t upcoming_floats;
};

void multiply(const Matmul& product);

}  // namespace gaitfast::GAITFAST_ISA
