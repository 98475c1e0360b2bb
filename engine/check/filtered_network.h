#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "engine/kernels.h"

namespace rekindle {

// Names the methods of `Kernels`.
enum class Kernel { kEmbed, kNorm, kAddAndNorm, kMatMul, kSwiGlu, kRotate, kAttend, kKeepRows };

struct KernelCall {
  int index = 0;  // The call's number within the forward pass.
  Kernel kernel = Kernel::kEmbed;
  Activation in = Activation::kResidual;
  Activation out = Activation::kResidual;
};

// Returns the calls of the network's forward pass, without running them.
std::vector<KernelCall> ListCalls(const Network& network);

// Makes only some of a network's calls, so that a kernel can be checked or timed on any backend
// just as a model calls it.
class FilteredNetwork final : public Network {
 public:
  using Filter = std::function<bool(const KernelCall&)>;

  // The KV layout gets `spare_layers` unused layers before the network's own, and as many after
  // them. `whole` must outlive this.
  FilteredNetwork(const Network& whole, Filter filter, int spare_layers = 0)
      : whole_(whole),
        filter_(std::move(filter)),
        spare_layers_(spare_layers),
        shape_(whole.shape()) {
    shape_.layers += 2 * spare_layers;
  }

  const ModelShape& shape() const override { return shape_; }
  void Forward(Kernels& kernels) const override;

 private:
  const Network& whole_;
  const Filter filter_;
  const int spare_layers_;
  ModelShape shape_;
};

}  // namespace rekindle
