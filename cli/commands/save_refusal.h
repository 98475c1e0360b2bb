#pragma once

#include <filesystem>

#include "controller/operator/model_pool.h"
#include "core/base/file.h"
#include "core/base/log.h"

namespace rekindle {

// Writes why a model cannot be served, as a pod's termination message for the operator. The command
// then succeeds, because Kubernetes would otherwise run it again and again.
inline Status SaveRefusal(const std::filesystem::path& file, const Status& reason) {
  LogError("{}", Message(reason));
  // Kubernetes keeps only the end of a long message.
  return SaveFile(
      file, fmt::format("{}{:.800}\n", kRefusalPrefix, EscapeControlCharacters(Message(reason))));
}

}  // namespace rekindle
