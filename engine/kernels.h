// What a model is written against. It knows layers and weights; it knows nothing of batches,
// pages, threads or devices.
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
  // [head_size / 2]. Element i of a head turns with element i + head_size / 2, by the angle
  // position * rope_frequencies[i], multiplied in single precision as transformers does.
  std::vector<float> rope_frequencies;
  KvType kv_type = KvType::k16Bit;  // The operator's choice, not the checkpoint's.

  int qkv_width() const { return (heads + 2 * kv_heads) * head_size; }
  // One token's K and V over all layers.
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

// The elements in one of the activation's rows.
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

// The kernels of the step being run. Calls take effect in order, and need not have done so when
// they return. They cannot fail: a device's error surfaces in the step's result.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // kResidual = table[token].
  virtual void Embed(const Weights& table) = 0;
  // kNormed = RMSNorm(kResidual) * scale.
  virtual void Norm(const Weights& scale) = 0;
  // kResidual += kProjected, then Norm(). It may spoil kProjected.
  virtual void AddAndNorm(const Weights& scale) = 0;
  // out = in * matrix^T + bias. `bias` may be null.
  virtual void MatMul(Activation in, const Weights& matrix, const Weights* bias,
                      Activation out) = 0;
  // kGated = SiLU(kNormed * gate^T) * (kNormed * up^T).
  virtual void SwiGlu(const Weights& gate_up) = 0;
  // On kQkv: RMSNorm of each query and key head if their scales are given (both or neither), then
  // RoPE, and the KvType's mixing; keys and values go to the layer's part of their blocks.
  virtual void RotateAndStoreKv(int layer, const Weights* query_scale,
                                const Weights* key_scale) = 0;
  // kAttended = softmax(q k^T / sqrt(head_size)) v, reading K and V only as stored.
  virtual void Attend(int layer) = 0;
  // Keeps, in kResidual and kAttended, only the last row of each slice that draws; possibly none.
  // Later calls see only those rows. Nothing else is needed of the last layer once it has attended.
  virtual void KeepSampledRows() = 0;
};

// A model, as a backend sees it.
class Network {
 public:
  virtual ~Network() = default;

  virtual const ModelShape& shape() const = 0;
  // Leaves the logits of the drawing rows in kLogits. Makes the same calls every time, so that a
  // backend may record and replay them. Thread-safe.
  virtual void Forward(Kernels& kernels) const = 0;
};

}  // namespace rekindle
