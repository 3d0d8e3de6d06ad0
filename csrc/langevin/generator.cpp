#include "langevin/generator.h"

#include <algorithm>

#include "simd/guard.h"

namespace gaitfast {
namespace {

constexpr Activation kIdentity{1, nullptr, nullptr, nullptr, nullptr};

// Adds a guard's gap and `floats` to `*used`, in whole cache lines, and returns where the floats start.
int64_t reserve(int64_t* used, int64_t floats) {
  const int64_t offset = *used + kGuardFloats;
  *used = offset + (floats + 15) / 16 * 16;
  return offset;
}

Images image_at(Images images, int64_t index) {
  if (images.data) images.data += index * images.image;
  return images;
}

}  // namespace

Generator::Generator(Isa isa, const View& view, const Chains& chains, int64_t block)
    : isa_(isa),
      view_(view),
      chains_(chains),
      projection_{chains.components, view.layers[0].channels},
      dense_{chains.components, view.height * view.width * view.layers[0].channels, view.layers[0].weight,
             view.layers[0].activation} {
  // The start of the shared memory holds, in turn, the latents, the engine's work and the gradient's shares.
  int64_t transient = kTaps * block * chains.components, images = block;
  for (size_t layer = 0; layer + 1 < view.layers.size(); ++layer) {
    const int64_t height = view.height << layer, width = view.width << layer;
    const ConvShape shape{
        view.layers[layer].channels, view.layers[layer + 1].channels, height, width, 2 * height, 2 * width};
    ConvPlan plan =
        dispatch(isa, [&](auto tag) { return plan_conv<tag.value>(shape, images, chains.allow_bfloat16); });
    if (2 * images > 3 * plan.images_per_pass) images = plan.images_per_pass;  // else spare a short pass
    plan.images_per_pass = images;
    transient = std::max(transient, plan.memory.shared_floats);
    memory_.own_floats = std::max(memory_.own_floats, plan.memory.own_floats);
    plans_.push_back(plan);
  }
  memory_.shared_floats = (transient + 15) / 16 * 16;
  const auto add_layer = [&](int64_t weights, int64_t output) {
    offsets_.push_back({reserve(&packed_floats_, weights), reserve(&packed_floats_, weights),
                        reserve(&memory_.shared_floats, output)});
  };
  if (view.is_dense) {
    add_layer(0, 2 * block * dense_.features);  // the sums, then the image
    const int64_t own = dispatch(isa, [](auto tag) { return dense_own_floats<tag.value>(); });
    memory_.own_floats = std::max(memory_.own_floats, own);
  } else {
    add_layer(projection_.packed_floats(), block * dense_.features);
  }
  for (const ConvPlan& plan : plans_)
    add_layer(plan.packed_floats, plan.images_per_pass * plan.shape.fine_floats());
}

bool Generator::observes(int64_t chain) const {
  const Images mask = image_at(view_.mask, chain);
  if (!mask.data) return true;
  const int64_t height = view_.height << plans_.size(), width = view_.width << plans_.size();
  for (int64_t c = 0; c < (mask.channel ? view_.layers.back().channels : 1); ++c) {
    for (int64_t y = 0; y < (mask.row ? height : 1); ++y) {
      for (int64_t x = 0; x < (mask.column ? width : 1); ++x) {
        if (mask.data[c * mask.channel + y * mask.row + x * mask.column] != 0) return true;
      }
    }
  }
  return false;
}

void Generator::pack(const Team& team, float* packed) const {
  for (size_t layer = view_.is_dense; layer < offsets_.size(); ++layer) {
    const float* weight = view_.layers[layer].weight;
    for (const Direction direction : {Direction::up, Direction::down}) {
      float* to = packed + (direction == Direction::up ? offsets_[layer].up : offsets_[layer].down);
      guard(to - kGuardFloats);
      if (layer == 0) {
        dispatch(isa_,
                 [&](auto tag) { pack_projection<tag.value>(projection_, team, weight, direction, to); });
      } else {
        plans_[layer - 1].pack(plans_[layer - 1].shape, team, weight, direction, to);
      }
    }
  }
}

void Generator::gradient(const Team& team, float* packed, const int64_t* members, int64_t count,
                         int64_t first, float* gradients) const {
  const int64_t components = chains_.components;
  const Range mine = team.split(count);
  guard_outputs(team, true);
  for (int64_t i = mine.begin; i < mine.end; ++i) {
    std::copy_n(chains_.z + members[i] * components, components, team.shared + i * components);
  }
  team.barrier();
  float *sums = team.shared + offsets_[0].output,
        *image = sums + (view_.is_dense ? count * dense_.features : 0);
  dispatch(isa_, [&](auto tag) {
    view_.is_dense
        ? dense_up<tag.value>(dense_, team, count, team.shared, sums, image)
        : project_up<tag.value>(projection_, team, packed + offsets_[0].up, count, team.shared, image);
    backpropagate(team, packed, 0, members, count,
                  Images::channels_last(image, projection_.channels, view_.height, view_.width));
    view_.is_dense
        ? dense_down<tag.value>(dense_, team, count, image, sums, team.shared)
        : project_down<tag.value>(projection_, team, packed + offsets_[0].down, count, image, team.shared);
  });
  for (int64_t i = mine.begin; i < mine.end; ++i) {
    float* gradient = gradients + (members[i] - first) * components;
    std::fill_n(gradient, components, 0.f);
    for (int pixel = 0; pixel < (view_.is_dense ? 1 : kTaps); ++pixel) {
      const float* share = team.shared + (pixel * count + i) * components;
      for (int64_t j = 0; j < components; ++j) gradient[j] += share[j];
    }
  }
  guard_outputs(team, false);  // the next view lays the memory out differently
  team.barrier();
}

void Generator::guard_outputs(const Team& team, bool is_on) const {
  for (const Offsets& offsets : offsets_) team.guard_shared(offsets.output - kGuardFloats, is_on);
}

// Replaces a layer's output, before its activation, with the energy's gradient. Each later layer takes fewer
// chains at a time and finishes them first, so their images stay in cache.
void Generator::backpropagate(const Team& team, float* packed, size_t layer, const int64_t* members,
                              int64_t count, Images output) const {
  const GeneratorLayer& source = view_.layers[layer];
  const Activation& activation = layer == 0 && view_.is_dense ? kIdentity : source.activation;
  if (layer == plans_.size()) {
    const auto precision = static_cast<float>(1 / (chains_.sigma * chains_.sigma));
    for (int64_t i = 0; i < count; ++i) {
      const Residual residual{image_at(output, i),
                              image_at(view_.targets, members[i]),
                              image_at(view_.mask, members[i]),
                              source.channels,
                              view_.width << layer,
                              team.split(view_.height << layer),
                              activation.shift,
                              view_.squash,
                              precision};
      dispatch(isa_, [&](auto tag) { differentiate<tag.value>(residual); });
    }
    team.barrier();
    return;
  }
  const ConvPlan& plan = plans_[layer];
  const ConvShape& shape = plan.shape;
  const Offsets& next = offsets_[layer + 1];
  const auto arrange = shape.is_thin() && layer + 1 == plans_.size() ? Images::planar : Images::channels_last;
  team.share((count + plan.images_per_pass - 1) / plan.images_per_pass, [&](const Team& part, int64_t job) {
    const int64_t first = job * plan.images_per_pass;
    ConvPass pass{
        std::min(plan.images_per_pass, count - first),
        output.data + first * output.image,
        arrange(part.shared + next.output, shape.fine_channels, shape.fine_height, shape.fine_width),
        packed + next.up,
        nullptr,
        &activation,
        true};
    plan.up(shape, part, pass);
    backpropagate(part, packed, layer + 1, members + first, pass.images, pass.fine);
    pass.packed = packed + next.down;
    plan.down(shape, part, pass);
  });
}

}  // namespace gaitfast
