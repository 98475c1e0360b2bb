#include "engine/weights/readers/tensor_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

namespace rekindle {
namespace {

// A type's name has its size in bits after its letters, as in "BF16" and "F8_E4M3".
int64_t BytesOfType(std::string_view type) {
  if (type.ends_with("64")) return 8;
  if (type.ends_with("32")) return 4;
  return type.ends_with("16") ? 2 : 1;
}

std::string OnlyThese(std::span<const std::string_view> types) {
  if (types.size() == 1) return fmt::format("only {} is", types.front());
  return fmt::format("only {} and {} are", fmt::join(types.first(types.size() - 1), ", "),
                     types.back());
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

// These are the fixed scales of activations and of KV. Devices find such scales from the values as
// they run, or keep more bits, so they need none.
constexpr auto kActivationSuffixes = std::to_array<std::string_view>(
    {".input_scale", ".input_zero_point", ".output_scale", ".output_zero_point", "activation_scale",
     ".q_scale", ".k_scale", ".v_scale", ".kv_scale", ".prob_scale", ".q_zero_point",
     ".k_zero_point", ".v_zero_point"});

// These modules encode images and sound, or predict further tokens. They add nothing to the next
// token of a text.
constexpr auto kOtherModels = std::to_array<std::string_view>(
    {"model.visual.", "visual.", "model.language_model.visual.", "model.vision_tower.",
     "model.embed_vision.", "model.audio_tower.", "model.embed_audio.", "mtp.", "model.mtp."});

bool IsOfAnotherModel(std::string_view name) {
  return std::ranges::any_of(kOtherModels,
                             [&](std::string_view prefix) { return name.starts_with(prefix); });
}

StatusOr<bool> IsHarmlessLeftover(std::string_view name, const StoredTensor& tensor) {
  const auto is_suffix = [&](std::string_view suffix) { return name.ends_with(suffix); };
  if (std::ranges::any_of(kActivationSuffixes, is_suffix)) return true;
  // AutoGPTQ gives every module a bias, and compressed-tensors used to save the zero points of
  // symmetric weights. Packed zero points are offset, so in those, bytes of 0 do not mean 0.
  const bool may_be_zeros =
      is_suffix(".bias") || (is_suffix(".weight_zero_point") && tensor.type != "I32");
  if (!may_be_zeros) return false;
  std::vector<std::byte> bytes(tensor.size_bytes);
  RETURN_IF_ERROR(tensor.file->Read(tensor.offset, bytes));
  return std::ranges::count(bytes, std::byte{0}) == tensor.size_bytes;
}

}  // namespace

std::string TensorSlice::where() const {
  return fmt::format("{}: {}", entry->second.file->path().native(), entry->first);
}

Status TensorSlice::ReadInto(std::span<std::byte> bytes) const {
  REKINDLE_CHECK(std::ssize(bytes) == size_bytes);
  return entry->second.file->Read(offset, bytes);
}

StatusOr<std::vector<std::byte>> TensorSlice::Read() const {
  std::vector<std::byte> bytes(size_bytes);
  RETURN_IF_ERROR(ReadInto(bytes));
  return bytes;
}

std::optional<ElementType> ParseFloatType(std::string_view type) {
  if (type == "BF16") return ElementType::kBf16;
  if (type == "F16") return ElementType::kF16;
  if (type == "F32") return ElementType::kF32;
  return std::nullopt;
}

ElementType FloatTypeOf(const TensorSlice& tensor) {
  const std::optional<ElementType> type = ParseFloatType(tensor.type());
  REKINDLE_CHECK(type.has_value());
  return *type;
}

TensorTable::TensorTable(const StoredWeights& stored) : stored_(stored) {
  entries_.reserve(stored.tensors.size());
  for (const auto& entry : stored.tensors) entries_[entry.first].stored = &entry;
}

const StoredTensor* TensorTable::Find(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second.stored->second;
}

bool TensorTable::HasPrefix(const std::string& prefix) const {
  const auto next = stored_.tensors.lower_bound(prefix);
  return next != stored_.tensors.end() && next->first.starts_with(prefix);
}

StatusOr<TensorSlice> TensorTable::Take(const std::string& name,
                                        std::initializer_list<std::string_view> types,
                                        std::vector<int64_t> shape, ExpertSlice slice) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    return InvalidArgument("{}: the safetensors weights lack {}, which config.json calls for",
                           stored_.folder.native(), name);
  }
  found->second.is_used = true;
  const StoredTensor& tensor = found->second.stored->second;
  TensorSlice taken = {found->second.stored, tensor.offset, BytesOfType(tensor.type)};
  if (std::ranges::count(types, tensor.type) == 0) {
    return Unimplemented("{} has type {}; {} supported", taken.where(), tensor.type,
                         OnlyThese(types));
  }
  for (const int64_t size : shape) taken.size_bytes *= size;
  if (slice.experts > 0) shape.insert(shape.begin(), slice.experts);
  if (tensor.shape != shape) {
    return InvalidArgument("{} has shape [{}], but config.json implies [{}]", taken.where(),
                           fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
  }
  if (const int64_t size = taken.size_bytes * std::max(slice.experts, 1);
      tensor.size_bytes != size) {
    return DataLoss("{} has {} bytes, but its shape and type take {}", taken.where(),
                    tensor.size_bytes, size);
  }
  taken.offset += slice.expert * taken.size_bytes;
  return taken;
}

Status TensorTable::MergeTiedTables(const std::string& embedding, const std::string& logits) {
  const auto second = entries_.extract(logits);
  if (second.empty()) return OkStatus();
  const auto [first, is_only_copy] = entries_.try_emplace(embedding, second.mapped());
  if (is_only_copy) return OkStatus();
  const StoredTensor& copy = second.mapped().stored->second;
  ASSIGN_OR_RETURN(const bool are_equal, AreEqual(first->second.stored->second, copy));
  if (are_equal) return OkStatus();
  return InvalidArgument(
      "{}: {} differs from {}, but config.json ties them; set tie_word_embeddings to false",
      copy.file->path().native(), logits, embedding);
}

Status TensorTable::CheckNoneLeftOver(bool is_quantized) const {
  for (const auto& [name, tensor] : stored_.tensors) {
    const auto found = entries_.find(name);
    if (found == entries_.end() || found->second.is_used) continue;
    // Llama 2 checkpoints hold RoPE's frequencies. They are computed afresh, as transformers does
    // too.
    if (name.ends_with("rotary_emb.inv_freq") || IsOfAnotherModel(name)) continue;
    if (is_quantized) {
      ASSIGN_OR_RETURN(const bool is_harmless, IsHarmlessLeftover(name, tensor));
      if (is_harmless) continue;
    }
    return Unimplemented("{}: {} has no place in the model that config.json describes",
                         tensor.file->path().native(), name);
  }
  return OkStatus();
}

}  // namespace rekindle
