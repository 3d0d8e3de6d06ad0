// The memory that a team shares during one call.
#pragma once

#include "lstm/cpu/recurrence.h"

namespace gaitfast::GAITFAST_ISA {

// Unless it says otherwise, a matrix has a row for each frame of the largest wave.
template <typename Operand>
class Workspace {
 public:
  Matrix features, feature_gradients;
  Matrix output_gradients;  // of the layer that the backward pass has reached
  Matrix means;             // of the last layer's outputs; later, any layer's outputs of one step earlier
  Matrix dropped;           // the inputs of the layer at hand, after dropout
  Matrix carried;           // a row for each clip
  Matrix logits;            // `logit_rows` rows
  int64_t logit_rows;
  float *losses, *panels;

  // With null `memory`, it only measures.
  Workspace(const lstm::Args& args, int threads, float* memory) : memory_(memory) {
    const lstm::Wave& wave = args.waves[0];
    const int64_t rows = wave.starts[wave.steps], hidden = args.hidden;
    const bool learns = args.gradients.features;
    // Each block of logits packs the classifier's weights anew, which takes as long as some ten rows do.
    logit_rows =
        args.classes ? min(rows, max<int64_t>(64, (min(max(threads, 2), 8) << 20) / args.classes)) : 0;

    features = take(rows, args.inputs);
    feature_gradients = take(learns ? rows : 0, args.inputs);
    output_gradients = take(learns ? rows : 0, hidden);
    means = take(learns || args.classes ? rows : 0, hidden);
    dropped = take(args.dropout ? rows : 0, hidden);
    carried = take(wave.clips, hidden);
    logits = take(logit_rows, args.classes);
    losses = take(1, rows).data;
    panels = take(1, Recurrence<Operand>::panel_floats(hidden)).data;
    // Only a backward pass needs a layer's activations after the next layer has read them.
    layer_rows_ = learns ? rows : 0;
    const int64_t all_rows = learns ? rows * args.layers : rows;
    layers_ = {take(all_rows, 4 * hidden), take(all_rows, hidden), take(all_rows, hidden)};
  }

  int64_t floats() const { return floats_; }

  Activations layer(int64_t index) const {
    const int64_t row = index * layer_rows_;
    return {layers_.gates.from(row), layers_.cells.from(row), layers_.outputs.from(row)};
  }

 private:
  Matrix take(int64_t rows, int64_t columns) {
    const Matrix matrix{memory_ ? memory_ + floats_ : nullptr, padded_stride(columns)};
    if (memory_) guard(matrix[rows]);
    floats_ += rows * matrix.stride + kGuardFloats;
    return matrix;
  }

  float* memory_;
  int64_t floats_ = 0, layer_rows_;
  Activations layers_;
};

}  // namespace gaitfast::GAITFAST_ISA
