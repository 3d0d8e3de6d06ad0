// Layers with many channels on both sides: evaluate the tiles, multiply at each point, interpolate.
#include "conv/cpu/panels.h"
#include "conv/cpu/plans.h"
#include "conv/cpu/tiling.h"

namespace gaitfast::GAITFAST_ISA {
namespace {

template <int H, int W, typename Operand>
struct Tiled {
  using Tiles = Tiling<H, W>;
  static constexpr int kPoints = Tiles::kPoints;
  static constexpr int kPointFloats = kPoints * kLanes;

  // Tiles at a time. More share the cost of evaluating the weights; fewer stay in the second-level cache.
  static constexpr int64_t kRows = !std::is_same_v<Operand, float> ? 128 : H * W < 16 ? 96 : 8 * kTileRows;
  static constexpr int64_t kMostRows = kRows * 3 / 2;  // to spare a short last batch
  static constexpr int64_t kGradientDepth = 2 * kRows;

  // Cuts `tiles` into even batches of whole blocks.
  static int64_t batch_rows(int64_t tiles) {
    return tiles <= kMostRows ? tiles : round_up(ceil_div(tiles, ceil_div(tiles, kRows)), kTileRows);
  }

  struct Points {
    PointWeights weights[kPoints]{};

    constexpr Points() {
      for (int point = 0; point < kPoints; ++point) {
        const auto &y = ToomCook<H>::kTaps[point / (W + 1)], &x = ToomCook<W>::kTaps[point % (W + 1)];
        const bool both_y = y[0] != 0 && y[1] != 0, both_x = x[0] != 0 && x[1] != 0;
        weights[point] = {(1 + both_y) * (1 + both_x), 2 * (y[0] == 0) + (x[0] == 0), both_x ? 1 : 2,
                          both_x ? x[1] : y[1], y[1]};
      }
    }
  };

  // Fills `tiles` through `read(place, group, put)`. Padding rows are zeros.
  template <typename Read>
  GAITFAST_INLINE static void evaluate(const Tiles& tiling, const Team& team, int64_t first,
                                       const TileRows<Operand>& tiles, Read read) {
    const int64_t stride = tiles.point_stride();
    const Range groups = team.split(tiles.groups);
    Place place = tiling.locate(first);
    for (int64_t row = 0; row < tiles.padded_rows(); ++row, tiling.advance(place)) {
      for (int64_t group = groups.begin; group < groups.end; ++group) {
        Operand* to = tiles.at(row, group, kPoints);
        const auto put = [&](int point, Vec v) GAITFAST_LAMBDA { store_operands(to + point * stride, v); };
        if (row < tiles.rows) {
          read(place, group, put);
        } else {
          for (int point = 0; point < kPoints; ++point) put(point, Vec{});
        }
      }
    }
    team.barrier();
  }

  // Multiplies this member's panels, and calls `write(place, vector of columns, sums)` for each tile in
  // order.
  template <typename Write>
  GAITFAST_INLINE static void multiply(const Tiles& tiling, const Team& team, int64_t first,
                                       const TileRows<Operand>& tiles, const Panels& panels,
                                       const float* packed, Write write) {
    static constexpr Points points;
    float* sums = team.own;
    const Range mine = team.split(panels.count);
    for (int64_t panel = mine.begin; panel < mine.end; ++panel) {
      const Panel weights = panels.at(packed, panel);
      multiply_panel(tiles, weights, points.weights, kPoints, sums);
      Place place = tiling.locate(first);
      for (int64_t row = 0; row < tiles.rows; ++row, tiling.advance(place)) {
#pragma GCC unroll 1
        for (int v = 0; v < weights.vecs; ++v) {
          write(place, panel * kPanelVecs + v,
                Sums{sums + row * kPanel + v * kLanes, sums_stride(tiles.rows)});
        }
      }
    }
    team.barrier();
  }

  // Splits the index of a vector of (parity, fine channel) without a division.
  GAITFAST_INLINE static int parity_of(int64_t vec, const Panels& panels) {
    return (vec >= panels.fine_vecs) + (vec >= 2 * panels.fine_vecs) + (vec >= 3 * panels.fine_vecs);
  }

  static void up(const ConvShape& shape, const Team& team, const ConvPass& pass) {
    const Tiles tiling(shape, pass);
    const Panels panels(shape, Direction::up);
    const int64_t total = pass.images * Tiles::per_image(shape), rows = batch_rows(total),
                  ahead = tiling.rows_spanned(rows);
    for (int64_t first = 0; first < total; first += rows) {
      const TileRows<Operand> tiles{reinterpret_cast<Operand*>(team.shared), min(rows, total - first),
                                    panels.groups};
      evaluate(tiling, team, first, tiles, [&](Place place, int64_t vec, auto put) GAITFAST_LAMBDA {
        tiling.prefetch_coarse(place, vec);
        tiling.read_coarse(place, vec, put);
      });
      multiply(tiling, team, first, tiles, panels, pass.packed,
               [&](Place place, int64_t vec, Sums sums) GAITFAST_LAMBDA {
                 tiling.prefetch_fine(place, vec, ahead);
                 const int parity = parity_of(vec, panels);
                 tiling.write_fine(place, parity, vec - parity * panels.fine_vecs, sums);
               });
    }
  }

  __attribute__((noinline)) static void down_batch(const ConvShape& shape, const Team& team,
                                                   const ConvPass& pass, int64_t first, int64_t rows) {
    const Tiles tiling(shape, pass);
    const Panels panels(shape, Direction::down);
    const TileRows<Operand> tiles{reinterpret_cast<Operand*>(team.shared), rows, panels.groups};
    evaluate(tiling, team, first, tiles, [&](Place place, int64_t vec, auto put) GAITFAST_LAMBDA {
      const int parity = parity_of(vec, panels);
      tiling.prefetch_fine(place, vec, H);
      tiling.read_fine(place, parity, vec - parity * panels.fine_vecs, put);
    });
    multiply(tiling, team, first, tiles, panels, pass.packed,
             [&](Place place, int64_t vec, Sums sums)
                 GAITFAST_LAMBDA { tiling.write_coarse(place, vec, sums); });
  }

  static void down(const ConvShape& shape, const Team& team, const ConvPass& pass) {
    const int64_t total = pass.images * Tiles::per_image(shape), rows = batch_rows(total);
    team.share(ceil_div(total, rows), [&](const Team& part, int64_t batch) {
      down_batch(shape, part, pass, batch * rows, min(rows, total - batch * rows));
    });
  }

  // Between points, for `rows` tiles along the depth.
  static constexpr int64_t gradient_stride(int64_t rows) {
    return ceil_div(rows * kPerVec<Operand>, kLanes) * kLanes + 16;
  }

  static void add_gradient(const ConvShape& shape, const Team& team, const ConvPass& pass) {
    const Tiles tiling(shape, pass);
    const Panels panels(shape, Direction::up);
    Operand* coarse = reinterpret_cast<Operand*>(team.shared);  // [group][point][tile][kLanes]
    float* sums = team.own;
    Operand* fine = reinterpret_cast<Operand*>(sums + kPanel * kPointFloats);  // [point][tile][kPanel]
    const int64_t total = pass.images * Tiles::per_image(shape);
    const int64_t batch = ceil_div(total, ceil_div(total, kGradientDepth));
    const int64_t ahead = tiling.rows_spanned(batch);
    const Range groups = team.split(panels.groups), mine = team.split(panels.count);
    for (int64_t first = 0; first < total; first += batch) {
      const int64_t rows = min(batch, total - first), stride = gradient_stride(rows);
      Place place = tiling.locate(first);
      for (int64_t row = 0; row < rows; ++row, tiling.advance(place)) {
        for (int64_t group = groups.begin; group < groups.end; ++group) {
          tiling.prefetch_coarse(place, group);
          tiling.read_coarse(place, group, [&](int point, Vec v) GAITFAST_LAMBDA {
            store_along_depth(coarse + (group * kPoints + point) * stride, row, kLanes, v);
          });
        }
      }
      team.barrier();
      for (int64_t panel = mine.begin; panel < mine.end; ++panel) {
        place = tiling.locate(first);
        for (int64_t row = 0; row < rows; ++row, tiling.advance(place)) {
#pragma GCC unroll 1
          for (int v = 0; v < kPanelVecs; ++v) {
            const int64_t vec = panel * kPanelVecs + v;
            tiling.prefetch_fine(place, vec, ahead);
            const int parity = parity_of(vec, panels);
            tiling.read_fine(
                place, parity, vec - parity * panels.fine_vecs, [&](int point, Vec value) GAITFAST_LAMBDA {
                  store_along_depth(fine + point * kPanelVecs * stride + v * kLanes, row, kPanel, value);
                });
          }
        }
        for (int64_t group = 0; group < panels.groups; ++group) {
          const int channels = ChannelLanes(group * kLanes, shape.coarse_channels).count;
          multiply_tiles(coarse + group * kPoints * stride, fine, channels,
                         ceil_div(rows * kPerVec<Operand>, kLanes), stride, kPoints, sums);
          float* taps = pass.packed + panels.offset(panel) + group * kGroupFloats;
          for (int i = 0; i < channels * kPanelVecs; ++i) {
            Tiles::add_to_taps({sums + i * kPointFloats, kLanes}, taps + i * kLanes, kTapFloats);
          }
        }
      }
      team.barrier();
    }
  }

  // About how many multiply-adds' time each vector of each parity's weights takes.
  static double cost(const ConvShape& shape, int64_t images) {
    constexpr double kTerms = 4 * H * W;  // taps read, over all points
    constexpr double kShare = double{kPerVec<Operand>} / kLanes;
    const int64_t tiles = images * Tiles::per_image(shape), rows = batch_rows(tiles);
    const double products = kShare * kPoints * round_up(rows, kTileRows / 2);
    const double weights = max(products + 0.75 * kTerms + (kShare < 1) * kPoints, 3 * kTerms);
    const double transforms = 8.0 * kPoints * (1.0 / shape.coarse_channels + 0.25 / shape.fine_channels);
    return tiles * (weights / rows + transforms);
  }

  static ConvPlan plan(const ConvShape& shape) {
    const Panels up_panels(shape, Direction::up), down_panels(shape, Direction::down);
    const TileRows<Operand> most{nullptr, kMostRows, max(up_panels.groups, down_panels.groups)};
    constexpr int64_t kStride = gradient_stride(kGradientDepth);
    const Team::Memory memory{
        max(most.size(kPoints), kPoints * up_panels.groups * kStride),
        max(kPoints * sums_stride(kMostRows), kPanel * kPointFloats + kPoints * kPanelVecs * kStride)};
    return {shape,
            max<int64_t>(1, kRows / Tiles::per_image(shape)),
            max(up_panels.offset(up_panels.count), down_panels.offset(down_panels.count)),
            memory,
            pack_panels,
            up,
            down,
            add_gradient,
            unpack_panels};
  }
};

}  // namespace

ConvPlan plan_tiled(const ConvShape& shape, int64_t images, [[maybe_unused]] bool allow_bfloat16) {
  ConvPlan best{};
  double least = __builtin_inf();
  const auto consider = [&](auto tiled) {
    if (const double cost = tiled.cost(shape, images); cost < least) {
      least = cost;
      best = tiled.plan(shape);
    }
  };
  consider(Tiled<2, 2, float>{});
  consider(Tiled<4, 2, float>{});
  consider(Tiled<4, 3, float>{});
  consider(Tiled<4, 4, float>{});
  consider(Tiled<1, 1, float>{});
#ifdef __AVX512BF16__
  // Larger tiles magnify the rounding of the operands too much.
  if (allow_bfloat16) consider(Tiled<2, 2, Bf16Pair>{});
#endif
  return best;
}

}  // namespace gaitfast::GAITFAST_ISA

template <>
gaitfast::ConvPlan gaitfast::plan_conv<gaitfast::kIsa>(const ConvShape& shape, int64_t images,
                                                       bool allow_bfloat16) {
  return shape.is_thin() ? GAITFAST_ISA::plan_thin(shape)
                         : GAITFAST_ISA::plan_tiled(shape, images, allow_bfloat16);
}
