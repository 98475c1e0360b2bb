// What `rekindle inspect` says of a model. It all follows from the model's config.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "engine/models/model_config.h"
#include "engine/program/costs.h"

namespace rekindle::inspect {

// How a model fits on one kind of GPU.
struct GpuNeed {
  std::string_view name;
  int64_t memory_bytes = 0;
  // The fewest GPUs, as a power of two, that hold the weights and the KV of one whole context.
  int64_t count = 0;
  // The tokens of KV that one GPU holds beside the weights. It is 0 if it cannot hold the weights.
  int64_t kv_tokens_on_one = 0;
};

struct ModelFigures {
  std::string family;
  std::string quantization;
  ProgramCosts costs;
  KvType kv_type = KvType::k16Bit;
  int64_t kv_bytes_per_token = 0;
  // What a sequence keeps whatever its length. No operation of a program has such a state.
  int64_t state_bytes = 0;
  int context_tokens = 0;
  std::vector<GpuNeed> gpus;
  Status cuda_support;  // It says why, if only the CPU can run the model.

  int64_t kv_bytes_per_context() const { return kv_bytes_per_token * context_tokens; }
};

struct ModelReport {
  std::string model;
  std::optional<ModelFigures> figures{};  // It is empty if the config was refused or not found.
  Status verdict{};                       // It is OK if the model would be served.
};

ModelFigures FiguresOf(const ModelConfig& config, int context_tokens);

// Returns the figures as lines for people. The verdict is left to the caller.
std::string AsText(const std::string& model, const ModelFigures& figures);
std::string AsJson(const ModelReport& report);

}  // namespace rekindle::inspect
