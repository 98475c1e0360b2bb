#include "tools/doctor/kernel_rates.h"

#include "engine/check/forward_check.h"
#include "engine/models/transformer.h"

namespace rekindle::doctor {
namespace {

using enum Activation;

// A network that makes only a benchmark's calls, after the few calls that give them real inputs.
// Those few are timed too, so a rate is understated by a few percent. Its shape has unused layers
// around the real ones, because a backend may skip work in the last layer.
class BenchmarkNetwork final : public Network {
 public:
  BenchmarkNetwork(const Network& whole, const KernelBenchmark& benchmark)
      : inputs_(whole, [&](const KernelCall& call) { return IsInput(call, benchmark); }),
        timed_(
            whole, [&](const KernelCall& call) { return benchmark.work(call) > 0; }, 1),
        repeats_(benchmark.repeats) {}

  const ModelShape& shape() const override { return timed_.shape(); }

  void Forward(Kernels& kernels) const override {
    inputs_.Forward(kernels);
    for (int i = 0; i < repeats_; ++i) timed_.Forward(kernels);
  }

 private:
  // Every benchmark needs the embedding and the first norm. Attention also needs the queries, and
  // the logits need the sampled rows to be gathered.
  static bool IsInput(const KernelCall& call, const KernelBenchmark& benchmark) {
    if (call.kernel == Kernel::kKeepRows) return benchmark.step_shape.prompt_tokens == 0;
    return call.index < (benchmark.work({.kernel = Kernel::kAttend}) > 0 ? 3 : 2);
  }

  const FilteredNetwork inputs_;
  const FilteredNetwork timed_;
  const int repeats_;
};

// Returns the number of weights that the call multiplies by.
double WeightsOf(const KernelCall& call, const ModelShape& shape) {
  const double matrix = 1.0 * ActivationWidth(call.in, shape) * ActivationWidth(call.out, shape);
  if (call.kernel == Kernel::kSwiGlu) return 2 * matrix;
  return call.kernel == Kernel::kMatMul ? matrix : 0;
}

auto Each(Kernel kernel, double work) {
  return [=](const KernelCall& call) { return call.kernel == kernel ? work : 0; };
}

// Counts `work` for each weight of the matrix products that write `out`.
auto Products(const ModelShape& shape, Activation out, double work) {
  return
      [=](const KernelCall& call) { return call.out == out ? work * WeightsOf(call, shape) : 0; };
}

}  // namespace

std::vector<KernelBenchmark> KernelBenchmarks(const ModelShape& shape,
                                              const KernelBenchmarkSizes& sizes) {
  using enum Bottleneck;
  const double tokens = sizes.products.prompt_tokens;
  const double element = sizes.activation_bytes;
  const double attending = sizes.prefill_attention.prompt_tokens;
  const double query_width = ActivationWidth(kAttended, shape);
  const double kv_bytes = static_cast<double>(shape.kv_bytes_per_token()) / shape.layers;
  const auto layer_weights = [=](const KernelCall& call) {
    return call.out == kLogits ? 0 : 2 * WeightsOf(call, shape);
  };
  StepShape sampling = sizes.decode;
  sampling.context = 1;
  StepShape top_p = sampling;
  top_p.top_p = 0.9F;
  return {
      {"QKV product", sizes.products, kArithmetic, Products(shape, kQkv, 2 * tokens)},
      {"SwiGLU with its product", sizes.products, kArithmetic, Products(shape, kGated, 2 * tokens)},
      {"prefill attention", sizes.prefill_attention, kArithmetic,
       Each(Kernel::kAttend, 4 * query_width * attending * (attending + 1) / 2)},
      {"decode attention", sizes.decode, kMemory,
       Each(Kernel::kAttend, kv_bytes * sizes.decode.streams * sizes.decode.context)},
      {"all layers' products", StepShape::Decode(1, 1), kMemory, layer_weights},
      {"logits + greedy draw", sampling, kMemory, Products(shape, kLogits, 2)},
      {"logits + top-p draw", top_p, kMemory, Products(shape, kLogits, 2)},
      {"embedding", sizes.products, kMemory, Each(Kernel::kEmbed, tokens * shape.hidden * (2 + 4)),
       2 * shape.layers},
      {"residual + RMSNorm", sizes.products, kMemory,
       Each(Kernel::kAddAndNorm, tokens * shape.hidden * (8 + 2 * element))},
      {"RoPE + KV write", sizes.products, kMemory,
       Each(Kernel::kRotate, tokens * ((shape.qkv_width() + query_width) * element + kv_bytes))}};
}

StatusOr<double> MeasureRate(const StepTimer& timer, const Network& network,
                             const KernelBenchmark& benchmark) {
  double work = 0;
  for (const KernelCall& call : ListCalls(network))
    work += benchmark.repeats * benchmark.work(call);
  ASSIGN_OR_RETURN(const absl::Duration time,
                   timer.Time(BenchmarkNetwork(network, benchmark), benchmark.step_shape));
  return work / absl::ToDoubleSeconds(time);
}

StatusOr<double> MeasureMatrixRate(const StepTimer& timer, int side) {
  // The QKV product of such a layer is square.
  const ModelShape shape = OneLayerShape(side, 8, side / 128, side / 256, 64, 1024);
  ASSIGN_OR_RETURN(const auto network, RandomTransformer(shape, {}, 1, timer.device));
  return MeasureRate(timer, *network,
                     {"", StepShape::Prefill(side), Bottleneck::kArithmetic,
                      Products(shape, kQkv, 2.0 * side), 32});
}

}  // namespace rekindle::doctor
