#include "engine/check/filtered_network.h"

namespace rekindle {
namespace {

using enum Activation;

class FilteredKernels final : public Kernels {
 public:
  // `target` may be null if `filter` passes nothing.
  FilteredKernels(Kernels* target, FilteredNetwork::Filter filter, int first_layer)
      : target_(target), filter_(std::move(filter)), first_layer_(first_layer) {}

  void Embed(const Weights& table) override {
    if (Passes(Kernel::kEmbed, kResidual, kResidual)) target_->Embed(table);
  }
  void Norm(const Weights& scale) override {
    if (Passes(Kernel::kNorm, kResidual, kNormed)) target_->Norm(scale);
  }
  void AddAndNorm(const Weights& scale) override {
    if (Passes(Kernel::kAddAndNorm, kProjected, kNormed)) target_->AddAndNorm(scale);
  }
  void MatMul(Activation in, const Weights& matrix, const Weights* bias, Activation out) override {
    if (Passes(Kernel::kMatMul, in, out)) target_->MatMul(in, matrix, bias, out);
  }
  void SwiGlu(const Weights& gate_up) override {
    if (Passes(Kernel::kSwiGlu, kNormed, kGated)) target_->SwiGlu(gate_up);
  }
  void RotateAndStoreKv(int layer, const Weights* query_scale, const Weights* key_scale) override {
    if (Passes(Kernel::kRotate, kQkv, kQkv)) {
      target_->RotateAndStoreKv(first_layer_ + layer, query_scale, key_scale);
    }
  }
  void Attend(int layer) override {
    if (Passes(Kernel::kAttend, kQkv, kAttended)) target_->Attend(first_layer_ + layer);
  }
  void KeepSampledRows() override {
    if (Passes(Kernel::kKeepRows, kAttended, kAttended)) target_->KeepSampledRows();
  }

 private:
  bool Passes(Kernel kernel, Activation in, Activation out) {
    return filter_({calls_++, kernel, in, out});
  }

  Kernels* const target_;
  const FilteredNetwork::Filter filter_;
  const int first_layer_;
  int calls_ = 0;
};

}  // namespace

std::vector<KernelCall> ListCalls(const Network& network) {
  std::vector<KernelCall> calls;
  const auto note = [&](const KernelCall& call) {
    calls.push_back(call);
    return false;
  };
  FilteredKernels kernels(nullptr, note, 0);
  network.Forward(kernels);
  return calls;
}

void FilteredNetwork::Forward(Kernels& kernels) const {
  FilteredKernels filtered(&kernels, filter_, spare_layers_);
  whole_.Forward(filtered);
}

}  // namespace rekindle
