#pragma once

#include <filesystem>
#include <string>
#include <system_error>

#include "agent/hub/hub.h"
#include "core/base/status.h"
#include "engine/models/model_config.h"

namespace rekindle {

// Reads the config of `model`, which is a folder, a config file or an id on the hub. No weights are
// downloaded.
inline StatusOr<ModelConfig> FindModelConfig(const std::string& model, const std::string& revision,
                                             const ModelOptions& options) {
  std::filesystem::path path = model;
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) {
    ASSIGN_OR_RETURN(path, ResolveConfig(model, revision));
  }
  return ReadModelConfig(path, options);
}

}  // namespace rekindle
