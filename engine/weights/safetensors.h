// Opens the weights of a model folder: model.safetensors, or the shards that its index names.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "engine/weights/model_file.h"

namespace rekindle {

// What a file's header says of a tensor. Its bytes lie within the file.
struct StoredTensor {
  std::shared_ptr<const ModelFile> file;
  std::string type;  // Such as "BF16".
  std::vector<int64_t> shape;
  int64_t offset = 0;  // From the start of the file.
  int64_t size_bytes = 0;
};

using StoredTensors = std::map<std::string, StoredTensor>;

// A model's weights files, held open. Whatever is loaded or hashed through one such object comes
// from the same version of each file, or fails with kAborted.
struct StoredWeights {
  std::filesystem::path folder;
  std::vector<std::shared_ptr<const ModelFile>> files;  // In order of name.
  StoredTensors tensors;
};

// Opens the files, and reads only their headers.
StatusOr<StoredWeights> OpenWeights(const std::filesystem::path& folder);

}  // namespace rekindle
