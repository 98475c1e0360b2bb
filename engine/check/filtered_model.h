#pragma once

#include "absl/functional/function_ref.h"
#include "engine/backend.h"

namespace rekindle {

// Returns a copy of `whole` with only the operations for which `keeps` is true, so that a kernel
// can be checked or timed on any backend just as a model calls it. The copy shares the weights. Its
// KV layout gets `spare_layers` unused layers before the model's own, and as many after them, which
// needs a model with only the full group. If no KeepRows is left, attention computes every row.
Model FilterModel(const Model& whole, absl::FunctionRef<bool(int index, const Op& op)> keeps,
                  int spare_layers = 0);

}  // namespace rekindle
