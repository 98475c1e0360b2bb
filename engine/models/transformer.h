// The decoder-only transformer that Llama, Mistral and Qwen share, written once for all devices.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/kernels.h"
#include "engine/models/model_config.h"

namespace rekindle {

struct StoredWeights;

// Uploads `weights`, whose config is `config`, to `device`, which must outlive the result. Host
// memory holds only the tensors of one upload at a time.
StatusOr<std::unique_ptr<Network>> LoadTransformer(const StoredWeights& weights,
                                                   const ModelConfig& config, Device& device);
// Does the same for a caller that will not compute a digest of the weights in `folder`.
StatusOr<std::unique_ptr<Network>> LoadTransformer(const std::filesystem::path& folder,
                                                   const ModelConfig& config, Device& device);

// Calls `visit` with the embedding of each token in turn.
Status ReadEmbeddings(const StoredWeights& weights, const ModelConfig& config,
                      absl::FunctionRef<void(std::span<const float>)> visit);

// Returns a transformer with random BF16 weights, scaled so that activations and logits are of
// order one. The weights do not depend on the device, so two devices can be compared.
// RopeFrequencies() in rope.h gives the frequencies that `shape` needs.
StatusOr<std::unique_ptr<Network>> RandomTransformer(const ModelShape& shape,
                                                     const ModelFeatures& features, uint64_t seed,
                                                     Device& device);

}  // namespace rekindle
