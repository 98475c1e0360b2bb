// One module's matrix, or one expert's, as a checkpoint holds it in any format.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "engine/program/weight.h"
#include "engine/weight_data.h"
#include "engine/weights/formats/scheme.h"
#include "engine/weights/readers/tensor_table.h"

namespace rekindle {

// Its tensors have the types and shapes that its scheme calls for.
struct StoredMatrix {
  // The whole tensor as a weight with one part and no experts. A vector is a matrix of one row. The
  // part says which of the tensor's rows or elements are wanted.
  Weight weight;
  std::optional<Scheme> scheme{};         // There is none for plain floats.
  ElementType type = ElementType::kBf16;  // The type that its WeightData has.
  TensorSlice values{};
  TensorSlice scales{};
  TensorSlice zeros{};
  std::vector<int32_t> input_order{};  // It is empty unless the encoding reorders inputs.

  const WeightPart& part() const { return weight.parts.front(); }
};

// Returns whether the checkpoint has the tensor `name`, or quantised codes that stand for it.
bool HasMatrix(const TensorTable& table, const std::string& name);

// Takes the tensors of `weight`, which is as in StoredMatrix but has no encoding yet.
StatusOr<StoredMatrix> FindMatrix(Weight weight, const std::optional<Scheme>& scheme,
                                  ExpertSlice slice, TensorTable& table);

// Replaces the content of `data` with the whole tensor, reusing its memory if the sizes are the
// same. It fails, naming the tensor, if a code, a scale or a zero point has a value that it must
// not have.
Status ReadMatrix(const StoredMatrix& matrix, WeightData& data);

}  // namespace rekindle
