// One layer's walk through time, forward and backward.
//
// Threads form groups that each take some of the clips. The members of a group each take a slice of the
// hidden units, whose weights then stay in that core's cache, and meet after every step.
#pragma once

#include "lstm/lstm.h"
#include "matmul/cpu/product.h"
#include "simd/math.h"

namespace gaitfast::GAITFAST_ISA {

// A layer's activations. Rows are a wave's frames.
struct Activations {
  Matrix gates;  // first the input's share of them, then the gates, then the gradients of their arguments
  Matrix cells, outputs;
};

// Of the members of a group. The costs are cycles a step, roughly.
template <typename Operand>
int slice_count(int threads, int64_t clips, int64_t hidden) {
  constexpr int64_t kInL2 = (640 << 10) / sizeof(Vec), kInL3 = (2 << 20) / sizeof(Vec), kMeetingCost = 1000;
  int best = 1;
  double lowest = __builtin_inf();
  for (int slices = 1; slices <= threads; ++slices) {
    if (threads % slices) continue;
    const int64_t rows = ceil_div(clips, threads / slices), width = ceil_div(hidden, slices * kLanes);
    const int64_t vectors = 4 * ceil_div(hidden, kStepsPer<Operand>) * width;
    // The L3 cache keeps up with enough rows' multiplications. Memory doesn't.
    const double per_vector =
        max(rows * (width == 1 ? 0.8 : 0.5), vectors <= kInL2 ? 1.5 : 3.0) + (vectors > kInL3);
    const double cost = vectors * per_vector + (slices > 1 ? kMeetingCost + rows * hidden / 2 : 0);
    if (cost < lowest) lowest = cost, best = slices;
  }
  return best;
}

// A slice of the recurrent weights as panels, in the order of their use. Forward they are four sections, one
// for each gate; backward one section, four times as deep.
template <typename Operand>
struct RecurrentWeights {
  int64_t hidden;
  bool is_forward;
  Range units;
  float* panels;

  static constexpr int64_t floats_per_unit(int64_t hidden) { return 4 * round_up(hidden, 2 * kLanes); }

  int64_t depth() const { return is_forward ? hidden : 4 * hidden; }

  // Calls `work(columns of the result, panel)`, and moves `panel` past the block.
  template <typename Work>
  GAITFAST_INLINE void for_each_panel_of(Range block, float*& panel, const Work& work) const {
    for (int64_t start = 0; start < (is_forward ? 4 * hidden : hidden); start += hidden) {
      for_each_panel({start + units.begin, start + units.end}, [&](Range columns) {
        float* const current = panel;
        panel += panel_size<Operand>(size_of(columns), size_of(block));
        work(columns, current);
      });
    }
  }

  // Packs one of `parts` shares of the panels.
  void fill(float* weight_hh, int part, int parts) const {
    const Factor weights{{weight_hh, hidden}, is_forward ? Depth::along_rows : Depth::down_columns};
    float* next = panels;
    int64_t index = 0;
    for_each_depth_block<Operand>(depth(), [&](Range block) {
      for_each_panel_of(block, next, [&](Range columns, float* panel) {
        if (index++ % parts == part) pack_right<Operand>(weights, columns, block, panel);
      });
    });
  }

  // The slice's columns of out += left · weights, for at most kBlockRows rows.
  __attribute__((noinline)) void add_product(Matrix left, int64_t rows, Matrix out, float* buffer) const {
    float* next = panels;
    for_each_depth_block<Operand>(depth(), [&](Range block) {
      const Matrix packed = pack_left<Operand>({left, Depth::along_rows}, {0, rows}, block, buffer);
      for_each_panel_of(block, next, [&](Range columns, float* panel) {
        multiply_packed<Operand>(packed, panel, out.from(0, columns.begin),
                                 {rows, size_of(columns), size_of(block)}, true);
      });
    });
  }
};

template <typename Operand>
struct Recurrence {
  const lstm::Wave& wave;
  const lstm::Layer& layer;
  int64_t hidden;
  Activations state;
  float* panels;  // shared by the team

  static constexpr int64_t panel_floats(int64_t hidden) {
    return round_up(hidden, kLanes) * RecurrentWeights<Operand>::floats_per_unit(hidden);
  }

  // Starts and ends with a barrier.
  void forward(const Team& team) const {
    constexpr int64_t kRowsInL1 = 8;
    walk(team, true, [&](const RecurrentWeights<Operand>& weights, int64_t step, Range clips) {
      const int64_t row = wave.starts[step] + clips.begin,
                    before = step ? wave.starts[step - 1] + clips.begin : 0;
      if (step)
        weights.add_product(state.outputs.from(before), size_of(clips), state.gates.from(row), team.own);
      for_each_block({0, size_of(clips)}, kRowsInL1, 1, [&](Range some) {
        forward_cells(weights.units, {row + some.begin, row + some.end},
                      step ? state.cells.from(before + some.begin) : Matrix{});
      });
    });
  }

  // Takes the outputs' gradients from above, and uses them up. Also writes, to each row from the second step
  // on, the `earlier_outputs` that it was computed from. `carried` has a row for each clip. Starts and ends
  // with a barrier.
  void backward(const Team& team, Matrix output_gradients, Matrix earlier_outputs, Matrix carried) const {
    walk(team, false, [&](const RecurrentWeights<Operand>& weights, int64_t step, Range clips) {
      const int64_t start = wave.starts[step], continuing = min(clips.end, active(step + 1)) - clips.begin;
      if (continuing > 0) {
        weights.add_product(state.gates.from(wave.starts[step + 1] + clips.begin), continuing,
                            output_gradients.from(start + clips.begin), team.own);
      }
      for (int64_t clip = clips.begin; clip < clips.end; ++clip) {
        const int64_t row = start + clip, before = step ? wave.starts[step - 1] + clip : 0;
        backward_cells(weights.units, row, step ? state.cells[before] : nullptr, output_gradients[row],
                       carried[clip], clip < active(step + 1));
        if (!step) continue;
        for_each_vector(weights.units, [&](Lanes lanes) {
          lanes.set(earlier_outputs[row], lanes.get(state.outputs[before]));
        });
      }
    });
  }

 private:
  int64_t active(int64_t step) const { return wave.starts[step + 1] - wave.starts[step]; }

  // Calls `work(this member's weights, step, clips)` for each step in turn.
  template <typename Work>
  GAITFAST_INLINE void walk(const Team& team, bool is_forward, const Work& work) const {
    constexpr int64_t kClipsAtOnce =
        8 * kWideTileRows;  // their gates are still in the cache after the product
    const int slices = slice_count<Operand>(team.size, wave.clips, hidden), groups = team.size / slices;
    const Range units = part_of(hidden, team.rank % slices, slices, kLanes);
    const RecurrentWeights<Operand> weights{
        hidden, is_forward, units, panels + units.begin * RecurrentWeights<Operand>::floats_per_unit(hidden)};
    if (wave.steps > 1) weights.fill(layer.weight_hh, team.rank / slices, groups);
    team.barrier();
    team.share(groups, [&](const Team& group, int64_t index) {
      const Range clips = part_of(wave.clips, index, groups);
      const int64_t steps = size_of(clips) ? wave.lengths[clips.begin] : 0;
      for (int64_t i = 0; i < steps; ++i) {
        const int64_t step = is_forward ? i : steps - 1 - i;
        for_each_block({clips.begin, min(clips.end, active(step))}, kClipsAtOnce, 1,
                       [&](Range block) { work(weights, step, block); });
        group.barrier();
      }
    });
  }

  // `earlier_cells` has no data at the first step. Short loops over several rows let the processor overlap
  // more of these long chains of instructions than one loop would.
  __attribute__((noinline)) void forward_cells(Range units, Range rows, Matrix earlier_cells) const {
    const int64_t h = hidden;
    const auto activate = [&](int64_t start, auto function) {
      const float *const bias_ih = layer.bias_ih + start, *const bias_hh = layer.bias_hh + start;
      const Matrix gates = state.gates.from(0, start);
      for_each_vector(units, [&](Lanes at) __attribute__((always_inline)) {
        const Vec bias = at.get(bias_ih) + at.get(bias_hh);
        for (int64_t row = rows.begin; row < rows.end; ++row)
          at.set(gates[row], function(at.get(gates[row]) + bias));
      });
    };
    for (const int gate : {0, 1, 3}) activate(gate * h, [](Vec x) { return sigmoid(x); });
    activate(2 * h, [](Vec x) { return tanh(x); });
    const auto [gates, cells, outputs] = state;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const float *const gate = gates[row], *const earlier = earlier_cells.data
                                                                 ? earlier_cells[row - rows.begin]
                                                                 : nullptr;
      float *const cell_row = cells[row], *const output_row = outputs[row];
      for_each_vector(units, [&](Lanes at) __attribute__((always_inline)) {
        const Vec cell =
            at.get(gate) * at.get(gate + 2 * h) + (earlier ? at.get(gate + h) * at.get(earlier) : Vec{});
        at.set(cell_row, cell);
        at.set(output_row, at.get(gate + 3 * h) * tanh(cell));
      });
    }
  }

  // `carried` takes the cells' gradients from the later step, if the clip `continues`, to the earlier one.
  __attribute__((noinline)) void backward_cells(Range units, int64_t row, const float* earlier_cells,
                                                const float* output_gradients, float* carried,
                                                bool continues) const {
    const int64_t h = hidden;
    float *const gates = state.gates[row], *const cells = state.cells[row];
    for_each_vector(units, [&](Lanes at) __attribute__((always_inline)) {
      const Vec input = at.get(gates), forget = at.get(gates + h);
      const Vec candidate = at.get(gates + 2 * h), output = at.get(gates + 3 * h);
      const Vec squashed = tanh(at.get(cells)), d_output = at.get(output_gradients);
      const Vec d_cell =
          d_output * output * (1.f - squashed * squashed) + (continues ? at.get(carried) : Vec{});
      at.set(gates, d_cell * (candidate * input * (1.f - input)));
      at.set(gates + h, earlier_cells ? d_cell * (at.get(earlier_cells) * forget * (1.f - forget)) : Vec{});
      at.set(gates + 2 * h, d_cell * (input * (1.f - candidate * candidate)));
      at.set(gates + 3 * h, d_output * (squashed * output * (1.f - output)));
      at.set(carried, d_cell * forget);
    });
  }
};

}  // namespace gaitfast::GAITFAST_ISA
