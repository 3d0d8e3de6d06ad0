// Division of a batch into waves, which bounds the activations' memory and keeps them in the cache.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "lstm/lstm.h"

namespace gaitfast::lstm {

class Waves {
 public:
  // `lengths` is null if all clips are `frames` long.
  Waves(int64_t clips, int64_t frames, const int64_t* lengths, int threads) {
    const auto length = [&](int64_t clip) { return lengths ? lengths[clip] : frames; };
    std::vector<int64_t> order(clips);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return length(a) > length(b); });

    // Each wave packs the weights anew, and each of its steps streams them: both need enough rows to pay.
    const int64_t wanted_rows = std::max(1024, 256 * threads), fewest_clips = std::max(16, 4 * threads);
    const int64_t rows = lengths ? std::accumulate(lengths, lengths + clips, int64_t{0}) : clips * frames;
    tables_.resize(std::max<int64_t>(1, std::min(rows / wanted_rows, clips / fewest_clips)));

    // Dealt in turn, so that the waves are alike and the first is the largest.
    for (int64_t i = 0; i < clips; ++i) {
      Table& table = tables_[i % tables_.size()];
      table.members.push_back(order[i]);
      table.lengths.push_back(length(order[i]));
    }
    for (Table& table : tables_) {
      const int64_t members = table.members.size(), steps = table.lengths[0];
      for (int64_t step = 0, active = members; step <= steps; ++step) {
        while (active && table.lengths[active - 1] <= step) --active;
        table.starts.push_back(table.starts.back() + active);
      }
      waves_.push_back({members, steps, table.members.data(), table.lengths.data(), table.starts.data()});
    }
  }

  const std::vector<Wave>& get() const { return waves_; }

 private:
  struct Table {
    std::vector<int64_t> members, lengths, starts{0};
  };

  std::vector<Table> tables_;
  std::vector<Wave> waves_;
};

}  // namespace gaitfast::lstm
