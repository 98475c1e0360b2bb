// A safetensors file is the size of its header in eight little-endian bytes, the header in JSON,
// and the tensors' bytes.
#include "engine/weights/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>
#include <span>
#include <utility>

#include "core/base/file.h"
#include "engine/weights/json_fields.h"

namespace rekindle {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kSizeFieldBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

Status Truncated(const ModelFile& file, uint64_t needed_bytes) {
  return DataLoss("{}: truncated: it has {} bytes and needs at least {}; download it again",
                  file.path().native(), file.size_bytes(), needed_bytes);
}

StatusOr<std::string> ReadText(const ModelFile& file, int64_t offset, int64_t size_bytes) {
  if (offset + size_bytes > file.size_bytes()) return Truncated(file, offset + size_bytes);
  std::string text(size_bytes, '\0');
  RETURN_IF_ERROR(file.Read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

StatusOr<std::string> ReadHeader(const ModelFile& file) {
  ASSIGN_OR_RETURN(const std::string start,
                   ReadText(file, 0, std::clamp<int64_t>(file.size_bytes(), kSizeFieldBytes, 64)));
  RETURN_IF_ERROR(RefuseLfsPointer(file.path(), start));
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, start.data(), kSizeFieldBytes);
  if (header_bytes == 0 || header_bytes > kMaxHeaderBytes) {
    return DataLoss("{}: not a safetensors file; download it again", file.path().native());
  }
  return ReadText(file, kSizeFieldBytes, static_cast<int64_t>(header_bytes));
}

Status AddTensors(const std::shared_ptr<const ModelFile>& file, StoredTensors& tensors) {
  const std::filesystem::path& path = file->path();
  ASSIGN_OR_RETURN(const std::string text, ReadHeader(*file));
  ASSIGN_OR_RETURN(const JsonFields header, JsonFields::Parse(text, path.native() + ": header"));
  const int64_t data_start = kSizeFieldBytes + std::ssize(text);

  std::multiset<std::pair<int64_t, int64_t>> ranges;
  for (const std::string& name : header.Keys()) {
    if (name == "__metadata__") continue;
    const JsonFields entry = header.Object(name);
    entry.Require("dtype");
    const std::vector<int64_t> range = entry.Ints("data_offsets");
    if (range.size() != 2 || range[0] < 0 || range[1] < range[0] || range[1] > int64_t{1} << 60) {
      entry.Reject("data_offsets", "must be a start and an end");
      break;
    }
    ranges.emplace(range[0], range[1]);
    const auto [place, is_new] =
        tensors.try_emplace(name, StoredTensor{.file = file,
                                               .type = entry.String("dtype").value_or(""),
                                               .shape = entry.Ints("shape"),
                                               .offset = data_start + range[0],
                                               .size_bytes = range[1] - range[0]});
    if (!is_new) header.Reject(name, "is also in " + place->second.file->path().native());
  }
  RETURN_IF_ERROR(header.status());

  int64_t end = 0;
  for (const auto& [first, last] : ranges) {
    if (first < end) return DataLoss("{}: header: two tensors' bytes overlap", path.native());
    end = last;
  }
  return data_start + end > file->size_bytes() ? Truncated(*file, data_start + end) : OkStatus();
}

// Returns the paths of the weights files, in order of name.
StatusOr<std::vector<std::filesystem::path>> WeightsFiles(const std::filesystem::path& folder) {
  const std::filesystem::path single = folder / "model.safetensors";
  if (ExistsOrIsSymlink(single)) return std::vector{single};
  const std::filesystem::path index_path = folder / "model.safetensors.index.json";
  if (!ExistsOrIsSymlink(index_path)) {
    return MissingModelFile(folder, "model.safetensors or model.safetensors.index.json");
  }
  ASSIGN_OR_RETURN(const JsonFields index, JsonFields::Read(index_path));
  const JsonFields shards = index.Object("weight_map");
  std::set<std::filesystem::path> files;
  for (const std::string& tensor : shards.Keys()) {
    const std::filesystem::path name = shards.String(tensor).value_or("");
    if (name.empty() || name != name.filename()) {
      shards.Reject(tensor, "must name a file in the same folder");
    }
    files.insert(folder / name);
  }
  if (files.empty()) index.Reject("weight_map", "names no files");
  RETURN_IF_ERROR(index.status());
  return std::vector(files.begin(), files.end());
}

}  // namespace

StatusOr<StoredWeights> OpenWeights(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const std::vector<std::filesystem::path> paths, WeightsFiles(folder));
  StoredWeights weights = {folder, {}, {}};
  for (const std::filesystem::path& path : paths) {
    ASSIGN_OR_RETURN(weights.files.emplace_back(), ModelFile::Open(path));
    RETURN_IF_ERROR(AddTensors(weights.files.back(), weights.tensors));
  }
  return weights;
}

}  // namespace rekindle
