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
  // The fewest GPUs, as a power of two, that hold the weights and serve one whole context.
  int64_t count = 0;
  // The tokens of KV that one GPU holds beside the weights and one sequence's window and state. It
  // is 0 if it cannot hold the weights.
  int64_t kv_tokens_on_one = 0;
};

struct ModelFigures {
  std::string family;
  std::string quantization;
  ProgramCosts costs;
  KvType kv_type = KvType::k16Bit;
  // What each token adds to a cache tier. That is the KV of the layers that attend to every token,
  // or else of those with a window, since a model that has only those stores all of their blocks.
  int64_t kv_bytes_per_token = 0;
  int window_tokens = 0;
  int64_t window_bytes = 0;  // The KV of a whole window.
  int64_t state_bytes = 0;   // The recurrent state of one sequence.
  int context_tokens = 0;
  // The device memory that a sequence of a whole context holds, in whole pages.
  int64_t session_bytes = 0;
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
