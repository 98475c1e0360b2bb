#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/weights/safetensors.h"
#include "engine/weights/tensor_source.h"

namespace rekindle {
namespace {

std::optional<ElementType> ParseType(const std::string& type) {
  if (type == "BF16") return ElementType::kBf16;
  if (type == "F16") return ElementType::kF16;
  if (type == "F32") return ElementType::kF32;
  return std::nullopt;
}

StatusOr<ElementType> CheckTensor(const TensorSpec& spec, const StoredTensor& tensor) {
  const std::string where = fmt::format("{}: {}", tensor.file->path().native(), spec.name);
  const std::optional<ElementType> type = ParseType(tensor.type);
  if (!type) {
    return Unimplemented("{} has type {}; only BF16, F16 and F32 are supported", where,
                         tensor.type);
  }
  if (tensor.shape != spec.shape) {
    return InvalidArgument("{} has shape [{}], but config.json implies [{}]", where,
                           fmt::join(tensor.shape, ", "), fmt::join(spec.shape, ", "));
  }
  if (const int64_t size = spec.elements() * ElementBytes(*type); tensor.size_bytes != size) {
    return DataLoss("{} has {} bytes, but its shape and type take {}", where, tensor.size_bytes,
                    size);
  }
  return *type;
}

StatusOr<bool> AreEqual(const StoredTensor& a, const StoredTensor& b) {
  if (a.type != b.type || a.shape != b.shape || a.size_bytes != b.size_bytes) return false;
  constexpr int64_t kChunkBytes = 1 << 20;
  std::string of_a;
  std::string of_b;
  for (int64_t done = 0; done < a.size_bytes && of_a == of_b; done += kChunkBytes) {
    of_a.resize(std::min(kChunkBytes, a.size_bytes - done));
    of_b.resize(of_a.size());
    RETURN_IF_ERROR(a.file->Read(a.offset + done, std::as_writable_bytes(std::span(of_a))));
    RETURN_IF_ERROR(b.file->Read(b.offset + done, std::as_writable_bytes(std::span(of_b))));
  }
  return of_a == of_b;
}

// A table that serves for both embeddings and logits may be saved under either name, or under both.
// This leaves it under kEmbeddingTensor alone.
Status MergeTiedTables(StoredTensors& tensors) {
  const auto logits = tensors.extract(kLogitsTensor);
  if (logits.empty()) return OkStatus();
  const auto [embedding, is_only_copy] = tensors.try_emplace(kEmbeddingTensor, logits.mapped());
  if (is_only_copy) return OkStatus();
  ASSIGN_OR_RETURN(const bool are_equal, AreEqual(embedding->second, logits.mapped()));
  if (are_equal) return OkStatus();
  return InvalidArgument(
      "{}: {} differs from {}, but config.json ties them; set tie_word_embeddings to false",
      logits.mapped().file->path().native(), kLogitsTensor, kEmbeddingTensor);
}

class Checkpoint final : public TensorSource {
 public:
  Status Add(const TensorSpec& spec, const StoredTensor& tensor) {
    ASSIGN_OR_RETURN(const ElementType type, CheckTensor(spec, tensor));
    tensors_.try_emplace(spec.name, type, tensor);
    return OkStatus();
  }

  ElementType TypeOf(const TensorSpec& spec) const override { return tensors_.at(spec.name).first; }

  Status Read(const TensorSpec& spec, std::span<std::byte> bytes) const override {
    const StoredTensor& tensor = tensors_.at(spec.name).second;
    return tensor.file->Read(tensor.offset, bytes);
  }

 private:
  std::map<std::string, std::pair<ElementType, StoredTensor>> tensors_;
};

}  // namespace

StatusOr<std::unique_ptr<TensorSource>> OpenCheckpoint(const StoredWeights& weights,
                                                       std::span<const TensorSpec> needed) {
  StoredTensors unused = weights.tensors;
  if (std::ranges::count(needed, kLogitsTensor, &TensorSpec::name) == 0) {
    RETURN_IF_ERROR(MergeTiedTables(unused));
  }
  auto checkpoint = std::make_unique<Checkpoint>();
  for (const TensorSpec& spec : needed) {
    const auto found = unused.extract(spec.name);
    if (found.empty()) {
      return InvalidArgument("{}: the safetensors weights lack {}, which config.json calls for",
                             weights.folder.native(), spec.name);
    }
    RETURN_IF_ERROR(checkpoint->Add(spec, found.mapped()));
  }
  for (const auto& [name, tensor] : unused) {
    // Llama 2 checkpoints hold RoPE's frequencies. They are computed afresh, as transformers does
    // too.
    if (name.ends_with("rotary_emb.inv_freq")) continue;
    return Unimplemented("{}: {} has no place in the model that config.json describes",
                         tensor.file->path().native(), name);
  }
  return checkpoint;
}

}  // namespace rekindle
