// One view's generator, planned and packed for the gradient of its energy.
#pragma once

#include <stddef.h>

#include <vector>

#include "langevin/chains.h"

namespace gaitfast {

class Generator {
 public:
  // Plans for up to `block` chains at a time.
  Generator(Isa isa, const View& view, const Chains& chains, int64_t block);

  int64_t packed_floats() const { return packed_floats_; }
  Team::Memory memory() const { return memory_; }

  // Whether the chain's mask has any weight in this view.
  bool observes(int64_t chain) const;

  // A whole team calls each of these, and they end with a barrier.
  void pack(const Team& team, float* packed) const;
  // Writes the gradient for chain `members[i]` to row `members[i] - first` of `gradients`.
  void gradient(const Team& team, float* packed, const int64_t* members, int64_t count, int64_t first,
                float* gradients) const;

 private:
  // Where a layer's weights are in the packed ones, and its output in a team's shared memory.
  struct Offsets {
    int64_t up, down, output;
  };

  void guard_outputs(const Team& team, bool is_on) const;
  void backpropagate(const Team& team, float* packed, size_t layer, const int64_t* members, int64_t count,
                     Images output) const;

  Isa isa_;
  const View& view_;
  const Chains& chains_;
  Projection projection_;  // the first layer is one of these two
  Dense dense_;
  std::vector<ConvPlan> plans_;  // plans_[i] leads from layer i to layer i + 1
  std::vector<Offsets> offsets_;
  int64_t packed_floats_ = 0;
  Team::Memory memory_{};
};

}  // namespace gaitfast
