// Times one product, or one layer's experts, under the conditions of the reference times.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/time/time.h"
#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/check/product_program.h"
#include "tools/doctor/step_timer.h"

namespace rekindle::doctor {

// A product takes turns among up to six copies of its matrix, so that a hardware cache helps it no
// more than it helped the references. Experts have one copy and an even load: token t chooses the
// experts whose numbers equal t modulo experts / top_k. Their time includes Route, but not the
// router's product.
class ProductTimer {
 public:
  // `cache_bytes` is the size of the device's largest hardware cache, or more.
  static StatusOr<ProductTimer> Create(const StepTimer& timer, const ProductShape& shape,
                                       int64_t cache_bytes);

  // A step repeats the product until all else in the step is a few percent of it, and that
  // remainder is not subtracted. Up to 256 tokens are decodes, which a GPU runs as a graph.
  StatusOr<absl::Duration> Time(int tokens) const;

  // Returns the model whose steps run the product `rounds` times with each copy of its matrix.
  Model Repeated(int rounds) const;

 private:
  explicit ProductTimer(const StepTimer& timer) : timer_(timer) {}

  StepTimer timer_;
  Model inputs_;           // It has all the weights, but only the operations that make the inputs.
  std::vector<Op> round_;  // The timed operations.
  int copies_ = 1;
};

}  // namespace rekindle::doctor
