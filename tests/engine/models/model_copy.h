#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <string_view>

#include "tests/support/files.h"

namespace rekindle {

// Returns the folder of a model that scripts/goldens/logits.py made.
inline std::filesystem::path TinyModel(std::string_view name) {
  return std::filesystem::path("tests/engine/models/data") / name;
}

// The tiny models that keep a window or a state.
inline constexpr std::array kHybridTinyModels = {
    "mistral_window", "qwen3_5",    "qwen3_5_moe", "gpt_oss",
    "gemma4",         "gemma4_moe", "nemotron_h",  "nemotron_h_latent"};

// A tiny model's folder, copied so that a test can change it.
class ModelCopy {
 public:
  explicit ModelCopy(std::string_view name);

  const std::filesystem::path& path() const { return folder_.path(); }
  std::filesystem::path operator/(std::string_view file) const { return path() / file; }

  // Applies a JSON merge patch, in which null removes a field.
  void Patch(std::string_view file, std::string_view patch) const;
  // Replaces the first `from`, which must be there.
  void Replace(std::string_view file, std::string_view from, std::string_view to) const;

  // These change model.safetensors.
  void PatchHeader(std::string_view patch) const;
  // Stores a second copy of the tensor `from` as `name`.
  void CopyTensor(const std::string& from, const std::string& name) const;

 private:
  TempFolder folder_;
};

}  // namespace rekindle
