// Whatever doesn't depend on the step before is one large product over all the frames of a wave: each layer's
// input projection, the logits, and the gradients of inputs and weights.
#include "lstm/cpu/cross_entropy.h"
#include "lstm/cpu/workspace.h"
#include "simd/scratch.h"

namespace gaitfast::GAITFAST_ISA {
namespace {

using namespace lstm;

Factor along(Matrix matrix) { return {matrix, Depth::along_rows}; }
Factor down(Matrix matrix) { return {matrix, Depth::down_columns}; }

// One thread's part in taking one wave through the network. Each stage ends with a barrier.
template <typename Operand>
struct Pass {
  const Args& args;
  const Workspace<Operand>& space;
  const Team& team;
  const Wave& wave;
  const bool adds = &wave != args.waves;  // to the parameters' gradients from earlier waves
  const int64_t rows = wave.starts[wave.steps], hidden = args.hidden;
  const Matrix outputs = space.layer(args.layers - 1).outputs;

  void run() const {
    gather_features();
    for (int64_t layer = 0; layer < args.layers; ++layer) forward(layer);
    if (args.feature) return average_outputs();
    if (args.classes) {
      running_means();
      for_each_block({0, rows}, space.logit_rows, 1, [&](Range block) { classify(block); });
    }
    if (!args.gradients.features) return;
    args.classes ? running_means_backward() : average_outputs_backward();
    for (int64_t layer = args.layers - 1; layer >= 0; --layer) backward(layer);
    scatter_feature_gradients();
  }

  // Shares out `work(row, offset in the batch's features)` over all frames. The row of padding is -1.
  template <typename Work>
  void share_frames(const Work& work) const {
    const Range mine = team.split(wave.clips * args.frames);
    for (int64_t frame = mine.begin; frame < mine.end; ++frame) {
      const int64_t clip = frame / args.frames, step = frame % args.frames;
      work(step < wave.lengths[clip] ? wave.starts[step] + clip : -1,
           (wave.members[clip] * args.frames + step) * args.inputs);
    }
    team.barrier();
  }

  // Shares out `work(clip, lanes)` over the hidden units of all clips.
  template <typename Work>
  void share_units(const Work& work) const {
    const int64_t parts = ceil_div(hidden, kPanelWidth);
    const Range mine = team.split(wave.clips * parts);
    for (int64_t job = mine.begin; job < mine.end; ++job) {
      for_each_vector(part_of(hidden, job % parts, parts, kLanes),
                      [&](Lanes lanes) { work(job / parts, lanes); });
    }
    team.barrier();
  }

  void gather_features() const {
    share_frames([&](int64_t row, int64_t offset) {
      if (row < 0) return;
      __builtin_memcpy(space.features[row], args.values.features + offset, args.inputs * sizeof(float));
    });
  }

  void scatter_feature_gradients() const {
    share_frames([&](int64_t row, int64_t offset) {
      for_each_vector({0, args.inputs}, [&](Lanes lanes) {
        lanes.set(args.gradients.features + offset,
                  row < 0 ? Vec{} : lanes.get(space.feature_gradients[row]));
      });
    });
  }

  // Multiplies by the dropout factors of `layer`'s inputs.
  void drop(int64_t layer, Matrix from, Matrix to) const {
    share_units([&](int64_t clip, Lanes lanes) {
      for (int64_t step = 0; step < wave.lengths[clip]; ++step) {
        const int64_t row = wave.starts[step] + clip;
        const int64_t frame = ((layer - 1) * args.frames + step) * args.clips + wave.members[clip];
        lanes.set(to[row], lanes.get(from[row]) * lanes.get(args.dropout + frame * hidden));
      }
    });
  }

  Matrix prepare_inputs(int64_t layer) const {
    if (!layer) return space.features;
    if (!args.dropout) return space.layer(layer - 1).outputs;
    drop(layer, space.layer(layer - 1).outputs, space.dropped);
    return space.dropped;
  }

  int64_t input_size(int64_t layer) const { return layer ? hidden : args.inputs; }

  Recurrence<Operand> recurrence(int64_t layer) const {
    return {wave, args.values.layers[layer], hidden, space.layer(layer), space.panels};
  }

  void forward(int64_t layer) const {
    const int64_t size = input_size(layer);
    multiply<Operand>(team, along(prepare_inputs(layer)), along({args.values.layers[layer].weight_ih, size}),
                      space.layer(layer).gates, {rows, 4 * hidden, size}, false);
    recurrence(layer).forward(team);
  }

  void backward(int64_t layer) const {
    const Matrix earlier_outputs = space.means, gates = space.layer(layer).gates;
    recurrence(layer).backward(team, space.output_gradients, earlier_outputs, space.carried);

    const Matrix inputs = prepare_inputs(layer);
    const Layer& gradients = args.gradients.layers[layer];
    const int64_t size = input_size(layer), second = wave.starts[1];
    multiply<Operand>(team, along(gates), down({args.values.layers[layer].weight_ih, size}),
                      layer ? space.output_gradients : space.feature_gradients, {rows, size, 4 * hidden},
                      false);
    multiply<Operand>(team, down(gates), down(inputs), {gradients.weight_ih, size}, {4 * hidden, size, rows},
                      adds);
    if (rows > second) {
      multiply<Operand>(team, down(gates.from(second)), down(earlier_outputs.from(second)),
                        {gradients.weight_hh, hidden}, {4 * hidden, hidden, rows - second}, adds);
    } else if (!adds) {
      const Range mine = team.split(4 * hidden * hidden);
      __builtin_memset(gradients.weight_hh + mine.begin, 0, size_of(mine) * sizeof(float));
    }
    const Range mine = sum_columns(team, gates, rows, 4 * hidden, gradients.bias_ih, adds);
    for_each_vector(mine, [&](Lanes lanes) { lanes.set(gradients.bias_hh, lanes.get(gradients.bias_ih)); });
    team.barrier();
    if (layer && args.dropout) drop(layer, space.output_gradients, space.output_gradients);
  }

  void average_outputs() const {
    share_units([&](int64_t clip, Lanes lanes) {
      const int64_t length = wave.lengths[clip];
      Vec sum{};
      for (int64_t step = 0; step < length; ++step) sum += lanes.get(outputs[wave.starts[step] + clip]);
      lanes.set(args.feature + wave.members[clip] * hidden, sum / float(length));
    });
  }

  void average_outputs_backward() const {
    share_units([&](int64_t clip, Lanes lanes) {
      const int64_t length = wave.lengths[clip];
      const Vec share = lanes.get(args.feature_gradient + wave.members[clip] * hidden) / float(length);
      for (int64_t step = 0; step < length; ++step)
        lanes.set(space.output_gradients[wave.starts[step] + clip], share);
    });
  }

  void running_means() const {
    share_units([&](int64_t clip, Lanes lanes) {
      Vec sum{};
      for (int64_t step = 0; step < wave.lengths[clip]; ++step) {
        const int64_t row = wave.starts[step] + clip;
        sum += lanes.get(outputs[row]);
        lanes.set(space.means[row], sum / float(step + 1));
      }
    });
  }

  // Turns the means' gradients into the outputs', in place.
  void running_means_backward() const {
    share_units([&](int64_t clip, Lanes lanes) {
      Vec sum{};
      for (int64_t step = wave.lengths[clip] - 1; step >= 0; --step) {
        float* gradients = space.output_gradients[wave.starts[step] + clip];
        sum += lanes.get(gradients) / float(step + 1);
        lanes.set(gradients, sum);
      }
    });
  }

  // The losses of a block of rows, and their gradients for the means and the classifier.
  void classify(Range block) const {
    const int64_t count = size_of(block), classes = args.classes;
    const Matrix means = space.means.from(block.begin), weight{args.values.classifier_weight, hidden};
    multiply<Operand>(team, along(means), along(weight), space.logits, {count, classes, hidden}, false);
    team.barrier();

    const Range mine = team.split(count);
    for (int64_t i = mine.begin, step = 0; i < mine.end; ++i) {
      const int64_t row = block.begin + i;
      while (wave.starts[step + 1] <= row) ++step;
      const int64_t clip = row - wave.starts[step], member = wave.members[clip];
      const double step_weight =
          args.step_weights ? args.step_weights[member * args.frames + step] : (step + 1.0) * (step + 1.0);
      space.losses[row] = cross_entropy(space.logits[i], args.values.classifier_bias, classes,
                                        args.labels[member], step_weight / (wave.lengths[clip] * args.clips));
    }
    team.barrier();
    if (!args.gradients.features) return;

    const bool add = adds || block.begin;
    multiply<Operand>(team, along(space.logits), down(weight), space.output_gradients.from(block.begin),
                      {count, hidden, classes}, false);
    multiply<Operand>(team, down(space.logits), down(means), {args.gradients.classifier_weight, hidden},
                      {classes, hidden, count}, add);
    sum_columns(team, space.logits, count, classes, args.gradients.classifier_bias, add);
    team.barrier();
  }
};

// A thread has to earn its waking and its barriers.
int useful_threads(const Args& args, int threads) {
  constexpr double kMultiplicationsPerThread = 1 << 20;
  const Wave& wave = args.waves[0];
  const double weights =
      args.hidden * (4.0 * (args.inputs + (2 * args.layers - 1) * args.hidden) + args.classes);
  const double work = weights * (wave.starts[wave.steps] + 8) * (args.gradients.features ? 3 : 1);
  return max(1.0, min<double>(threads, work / kMultiplicationsPerThread));
}

template <typename Operand>
void run_waves(const Args& args, int threads) {
  const Scratch scratch(Workspace<Operand>(args, threads, nullptr).floats());
  const Workspace<Operand> space(args, threads, scratch.data);
  double loss = 0;
  Team::run(threads, {0, kProductFloats}, [&](const Team& team) {
    for (int64_t index = 0; index < args.wave_count; ++index) {
      const Pass<Operand> pass{args, space, team, args.waves[index]};
      pass.run();
      if (team.rank || !args.classes) continue;
      for (int64_t row = 0; row < pass.rows; ++row) loss += space.losses[row];
    }
  });
  if (args.classes) *args.loss = loss;
}

}  // namespace
}  // namespace gaitfast::GAITFAST_ISA

template <>
void gaitfast::lstm::run<gaitfast::kIsa>(const Args& args, int threads) {
  using namespace GAITFAST_ISA;
  threads = useful_threads(args, threads);
#ifdef __AVX512BF16__
  if (args.in_bfloat16) return run_waves<Bf16Pair>(args, threads);
#endif
  run_waves<float>(args, threads);
}
