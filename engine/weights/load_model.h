// Brings a program's weights to a device.
#pragma once

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/weights/quantization.h"
#include "engine/weights/safetensors.h"

namespace rekindle {

// Checks every tensor of `stored` against `program`, and then uploads the weights to `device`,
// which must outlive the result. Host memory holds only one weight at a time. The encodings in the
// result's program are those that the tensors turned out to have.
StatusOr<Model> LoadModel(const Program& program, const Quantization& quantization,
                          const StoredWeights& stored, Device& device);

// Calls `visit` with the embedding of each token in turn, as the checkpoint stores it.
Status ReadEmbeddings(const Program& program, const Quantization& quantization,
                      const StoredWeights& stored,
                      absl::FunctionRef<void(std::span<const float>)> visit);

// Returns a model with random weights in the program's encodings, with BF16 for kFloat. They are
// scaled so that activations and logits are of order one. They do not depend on the device, so two
// devices can be compared.
StatusOr<Model> RandomModel(const Program& program, uint64_t seed, Device& device);

// Returns the content that RandomModel() gives to one weight. Codes, scales and zero points all
// vary, so a kernel that reads the wrong one gives a wrong result. The scales of kInt4 and kInt8
// are BF16 for an even seed and F16 for an odd one. The weight must pass CheckEncoding().
WeightData RandomWeightData(const Weight& weight, uint64_t seed);

}  // namespace rekindle
