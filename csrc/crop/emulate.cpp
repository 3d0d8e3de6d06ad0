#include <cstring>

#include "crop/cuda/block.h"

namespace gaitfast::crop {

void emulate_cuda(const Args& args) {
  const Grid grid(args);
  const auto each_thread = [&](auto&& step) {
    for (int thread = 0; thread < kThreads; ++thread) step(thread % grid.team, thread / grid.team);
  };
  with_block_types(args, [&](auto mask, auto channels) {
    SharedMemory<decltype(channels)::value> shared;
    for (int64_t block = 0; block < args.count * grid.row_tiles; ++block) {
      for (int column_tile = 0; column_tile < grid.column_tiles; ++column_tile) {
        std::memset(shared.chunk, 0xff, sizeof shared.chunk);  // NaN, which shows a read before a write
        std::memset(shared.sums, 0xff, sizeof shared.sums);
        run_block<decltype(mask)>(args, grid, block / grid.row_tiles, block % grid.row_tiles, column_tile,
                                  shared, each_thread);
      }
    }
  });
}

}  // namespace gaitfast::crop
