// The sources of a model's tensors: a checkpoint, or a random generator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/weights/safetensors.h"

namespace rekindle {

inline constexpr const char* kEmbeddingTensor = "model.embed_tokens.weight";
inline constexpr const char* kLogitsTensor = "lm_head.weight";

// A tensor that a model needs, under the name that the transformers library gives it.
struct TensorSpec {
  std::string name;
  std::vector<int64_t> shape;  // {length} or {rows, columns}.

  int64_t columns() const { return shape.back(); }
  int64_t rows() const { return shape.size() == 1 ? 1 : shape.front(); }
  int64_t elements() const { return rows() * columns(); }
};

class TensorSource {
 public:
  virtual ~TensorSource() = default;

  virtual ElementType TypeOf(const TensorSpec& tensor) const = 0;
  // `bytes` has exactly the tensor's size.
  virtual Status Read(const TensorSpec& tensor, std::span<std::byte> bytes) const = 0;
};

// Fails if `weights` lack a tensor of `needed`, have it in another shape, or have an extra tensor
// that could affect the result.
StatusOr<std::unique_ptr<TensorSource>> OpenCheckpoint(const StoredWeights& weights,
                                                       std::span<const TensorSpec> needed);

// Returns BF16 tensors that depend only on `seed` and on their names and shapes.
std::unique_ptr<TensorSource> RandomTensors(uint64_t seed);

}  // namespace rekindle
