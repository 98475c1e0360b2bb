// Finds a checkpoint's tensors by name, and checks their types and shapes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "engine/weight_data.h"
#include "engine/weights/safetensors.h"

namespace rekindle {

// A tensor whose type and shape have been checked, or one expert's share of such a tensor. It
// points into the StoredWeights.
struct TensorSlice {
  const StoredTensors::value_type* entry = nullptr;
  int64_t offset = 0;  // From the start of the file.
  int64_t size_bytes = 0;

  bool operator==(const TensorSlice&) const = default;
  explicit operator bool() const { return entry != nullptr; }
  const std::string& type() const { return entry->second.type; }
  std::string where() const;  // The file and the tensor's name, for errors.

  // `bytes` has exactly the slice's size.
  Status ReadInto(std::span<std::byte> bytes) const;
  StatusOr<std::vector<std::byte>> Read() const;
};

// Returns nothing unless `type` is BF16, F16 or F32.
std::optional<ElementType> ParseFloatType(std::string_view type);
// The tensor must have one of those types.
ElementType FloatTypeOf(const TensorSlice& tensor);

// Selects one matrix of tensors whose first dimension is the expert.
struct ExpertSlice {
  int experts = 0;  // It is 0 for tensors without that dimension.
  int expert = 0;
};

// Records which tensors have been used, because one that is left over could affect the result.
class TensorTable {
 public:
  // `stored` must outlive the table, and every slice that it returns.
  explicit TensorTable(const StoredWeights& stored);

  // Returns null if there is no such tensor. This does not count as a use.
  const StoredTensor* Find(const std::string& name) const;

  // Returns whether any tensor's name starts with `prefix`.
  bool HasPrefix(const std::string& prefix) const;

  // Fails unless the tensor exists, has one of `types`, and has `shape` for each expert.
  StatusOr<TensorSlice> Take(const std::string& name, std::initializer_list<std::string_view> types,
                             std::vector<int64_t> shape, ExpertSlice slice = {});

  // A table that serves for both embeddings and logits may be saved under either name, or under
  // both. This leaves it under `embedding` alone.
  Status MergeTiedTables(const std::string& embedding, const std::string& logits);

  // Quantising tools leave more kinds of tensors behind that cannot matter.
  Status CheckNoneLeftOver(bool is_quantized) const;

 private:
  struct Entry {
    const StoredTensors::value_type* stored = nullptr;
    bool is_used = false;
  };

  const StoredWeights& stored_;
  absl::flat_hash_map<std::string, Entry> entries_;
};

}  // namespace rekindle
