// Finds the tensors of each of a program's weights, and joins them into one WeightData.
#pragma once

#include <vector>

#include "core/base/status.h"
#include "engine/program/program.h"
#include "engine/weight_data.h"
#include "engine/weights/quantization.h"
#include "engine/weights/readers/stored_matrix.h"
#include "engine/weights/safetensors.h"

namespace rekindle {

// A weight as a checkpoint holds it. It points into the StoredWeights.
struct StoredWeight {
  Weight weight;  // It has the encoding that ReadWeight() gives.
  ElementType type = ElementType::kBf16;
  std::vector<StoredMatrix> parts{};  // Those of each expert in turn.
};

// Returns one entry for each of the program's weights. It fails if a tensor is missing, has another
// type or shape than it should, or is left over and could affect the result.
StatusOr<std::vector<StoredWeight>> FindWeights(const Program& program,
                                                const Quantization& quantization,
                                                const StoredWeights& stored);

// Replaces the content of `data`, whose memory it reuses if the sizes are the same.
Status ReadWeight(const StoredWeight& stored, WeightData& data);

}  // namespace rekindle
