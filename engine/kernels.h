// The interface that a model's forward pass is written against. A model knows its layers and
// weights, and nothing of batches, KV blocks, threads or devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/kv_type.h"

namespace rekindle {

// All that a backend needs to know of a decoder-only transformer.
struct ModelShape {
  int layers = 0;
  int hidden = 0;
  int intermediate = 0;
  int heads = 0;
  int kv_heads = 0;   // Divides `heads`.
  int head_size = 0;  // A multiple of 16.
  int vocab = 0;
  float norm_epsilon = 0;
  // [head_size / 2]. RoPE rotates elements i and i + head_size / 2 of a head as a pair, by the
  // angle position * rope_frequencies[i]. That product is taken in single precision, as the
  // transformers library does.
  std::vector<float> rope_frequencies;
  KvType kv_type = KvType::k16Bit;  // This comes from a flag, not from the checkpoint.

  int qkv_width() const { return (heads + 2 * kv_heads) * head_size; }
  // The size of one token's keys and values over all layers.
  int64_t kv_bytes_per_token() const {
    return 2 * KvVectorBytes(kv_type, head_size) * layers * kv_heads;
  }
};

// A matrix or vector in a device's memory and layout. Immutable; only that device can read it.
class Weights {
 public:
  virtual ~Weights() = default;
};

// The backend's buffers, each with one row per token of the step.
enum class Activation {
  kResidual,   // [hidden]
  kNormed,     // [hidden]
  kQkv,        // [qkv_width]: query heads, then key heads, then value heads
  kAttended,   // [heads * head_size]
  kGated,      // [intermediate]
  kProjected,  // [hidden]
  kLogits,     // [vocab]; only after KeepSampledRows()
};

// Returns the number of elements in one row of the activation.
inline int ActivationWidth(Activation activation, const ModelShape& shape) {
  switch (activation) {
    case Activation::kQkv:
      return shape.qkv_width();
    case Activation::kAttended:
      return shape.heads * shape.head_size;
    case Activation::kGated:
      return shape.intermediate;
    case Activation::kLogits:
      return shape.vocab;
    default:
      return shape.hidden;
  }
}

// The operations that a model applies to the step being run. Calls take effect in order, but may
// return before they have. They cannot fail: a device's error appears in the step's result.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // kResidual = table[token].
  virtual void Embed(const Weights& table) = 0;
  // kNormed = RMSNorm(kResidual) * scale.
  virtual void Norm(const Weights& scale) = 0;
  // kResidual += kProjected, then Norm(). It may overwrite kProjected.
  virtual void AddAndNorm(const Weights& scale) = 0;
  // out = in * matrix^T + bias. `bias` may be null.
  virtual void MatMul(Activation in, const Weights& matrix, const Weights* bias,
                      Activation out) = 0;
  // kGated = SiLU(kNormed * gate^T) * (kNormed * up^T).
  virtual void SwiGlu(const Weights& gate_up) = 0;
  // Works on kQkv. It applies RMSNorm to each query and key head if the scales are given (both or
  // neither), then RoPE, then the Hadamard rotation if the KvType has one. It then writes the keys
  // and values to this layer's part of their blocks.
  virtual void RotateAndStoreKv(int layer, const Weights* query_scale,
                                const Weights* key_scale) = 0;
  // kAttended = softmax(q k^T / sqrt(head_size)) v, reading K and V only as stored.
  virtual void Attend(int layer) = 0;
  // Drops all rows of kResidual and kAttended except the last row of each slice that samples a
  // token, so possibly all of them. Later calls see only the rows that are kept. A model calls this
  // after its last layer's attention, because only the logits are needed from there on.
  virtual void KeepSampledRows() = 0;
};

// A model, as a backend sees it.
class Network {
 public:
  virtual ~Network() = default;

  virtual const ModelShape& shape() const = 0;
  // Runs the forward pass, and leaves the logits of the sampled rows in kLogits. It makes the same
  // calls every time, so that a backend may record and replay them. Thread-safe.
  virtual void Forward(Kernels& kernels) const = 0;
};

}  // namespace rekindle
