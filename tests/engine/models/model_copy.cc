#include "tests/engine/models/model_copy.h"

#include <cstdint>
#include <cstring>
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "core/base/file.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using Json = nlohmann::json;

template <typename Change>
void ChangeWeights(const std::filesystem::path& path, Change change) {
  const std::string bytes = Must(ReadFile(path));
  uint64_t size = 0;
  std::memcpy(&size, bytes.data(), sizeof size);
  Json header = Json::parse(bytes.substr(sizeof size, size));
  std::string data = bytes.substr(sizeof size + size);
  change(header, data);

  const std::string text = header.dump();
  size = text.size();
  WriteFile(path, std::string(reinterpret_cast<const char*>(&size), sizeof size) + text + data);
}

}  // namespace

ModelCopy::ModelCopy(std::string_view name) { std::filesystem::copy(TinyModel(name), path()); }

void ModelCopy::Patch(std::string_view file, std::string_view patch) const {
  // Python writes Infinity, for which JSON has no word.
  Json json = Json::parse(
      absl::StrReplaceAll(Must(ReadFile(path() / file)), {{" Infinity", R"( "Infinity")"}}));
  json.merge_patch(Json::parse(patch));
  WriteFile(path() / file, json.dump());
}

void ModelCopy::Replace(std::string_view file, std::string_view from, std::string_view to) const {
  std::string bytes = Must(ReadFile(path() / file));
  WriteFile(path() / file, bytes.replace(bytes.find(from), from.size(), to));
}

void ModelCopy::PatchHeader(std::string_view patch) const {
  ChangeWeights(path() / "model.safetensors",
                [&](Json& header, std::string&) { header.merge_patch(Json::parse(patch)); });
}

void ModelCopy::CopyTensor(const std::string& from, const std::string& name) const {
  ChangeWeights(path() / "model.safetensors", [&](Json& header, std::string& data) {
    Json entry = header.at(from);
    const size_t start = entry["data_offsets"][0];
    const size_t size = entry["data_offsets"][1].get<size_t>() - start;
    entry["data_offsets"] = {data.size(), data.size() + size};
    header[name] = entry;
    data += data.substr(start, size);
  });
}

}  // namespace rekindle
