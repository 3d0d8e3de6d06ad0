#include <array>

#include "binding.h"
#include "lstm/waves.h"

namespace gaitfast {
namespace {

// The features, four parameters a layer, and the classifier's two if there are classes.
using Addresses = std::vector<Address>;

lstm::Variables read_variables(const Addresses& addresses, const lstm::Args& args,
                               std::vector<lstm::Layer>& layers) {
  if (addresses.empty()) return {};
  size_t taken = 0;
  const auto next = [&] { return pointer<float>(addresses.at(taken++)); };
  float* features = next();
  for (int64_t layer = 0; layer < args.layers; ++layer) layers.push_back({next(), next(), next(), next()});
  return {features, layers.data(), args.classes ? next() : nullptr, args.classes ? next() : nullptr};
}

void run_lstm(Runtime runtime, std::array<int64_t, 6> sizes, bool in_bfloat16, const Addresses& values,
              const Addresses& gradients, Address lengths, Address dropout, Address labels,
              Address step_weights, Address loss, Address feature, Address feature_gradient) {
  lstm::Args args{};
  args.clips = sizes[0], args.frames = sizes[1], args.inputs = sizes[2];
  args.hidden = sizes[3], args.layers = sizes[4], args.classes = sizes[5];
  args.in_bfloat16 = in_bfloat16;
  const lstm::Waves waves(args.clips, args.frames, pointer<int64_t>(lengths), runtime.threads);
  args.waves = waves.get().data(), args.wave_count = waves.get().size();
  std::vector<lstm::Layer> layers, layer_gradients;
  args.values = read_variables(values, args, layers);
  args.gradients = read_variables(gradients, args, layer_gradients);
  args.labels = pointer<int64_t>(labels), args.step_weights = pointer<float>(step_weights);
  args.dropout = pointer<float>(dropout), args.loss = pointer<float>(loss);
  args.feature = pointer<float>(feature), args.feature_gradient = pointer<float>(feature_gradient);
  dispatch(runtime.isa, [&](auto isa) { lstm::run<isa.value>(args, runtime.threads); });
}

}  // namespace

void bind_lstm(py::module_& module) {
  using py::arg;
  module.def("lstm", run_lstm, arg("runtime"), arg("sizes"), arg("in_bfloat16"), arg("values"),
             arg("gradients"), arg("lengths") = 0, arg("dropout") = 0, arg("labels") = 0,
             arg("step_weights") = 0, arg("loss") = 0, arg("feature") = 0, arg("feature_gradient") = 0,
             ReleaseGil());
}

}  // namespace gaitfast
