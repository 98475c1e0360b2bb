// What a model caches for each token, and how it is stored.
#pragma once

#include <cstdint>

namespace rekindle {

// With k8Bit, one token's key or value in one head is a vector of signed bytes, called codes, with
// one BF16 scale. The scale is the vector's largest magnitude divided by kLargestCode, and at least
// kLeastScale.
//
// A few channels of a key are far larger than the rest, which would leave the rest with only a few
// distinct byte values. So after RoPE, both queries and keys are mixed: each run of HadamardSize()
// elements is multiplied by Sylvester's Hadamard matrix, divided by the square root of its order.
// That is a rotation, so it changes no attention score.
enum class KvType { k16Bit, k8Bit };

inline constexpr float kLargestCode = 127;
// This floor keeps a scale's inverse finite, and keeps its product with an attention weight from
// becoming subnormal.
inline constexpr float kLeastScale = 0x1p-40F;

// Returns the order of the Hadamard matrix: the largest power of two that divides the head's size.
constexpr int HadamardSize(int head_size) { return head_size & -head_size; }

// Returns the stored size of one token's key, or value, in one head.
constexpr int64_t KvVectorBytes(KvType type, int64_t head_size) {
  return type == KvType::k8Bit ? head_size + 2 : 2 * head_size;
}

// The attention layers of a model, which all have one shape.
struct KvLayout {
  int layers = 0;
  int heads = 0;                 // Query heads. They take no space in the cache.
  int kv_heads = 0;              // Divides `heads`.
  int head_size = 0;             // A multiple of 16.
  KvType type = KvType::k16Bit;  // This comes from a flag, not from the checkpoint.

  int query_width() const { return heads * head_size; }
  int qkv_width() const { return (heads + 2 * kv_heads) * head_size; }
  // The size of one token's keys and values over all layers.
  int64_t bytes_per_token() const { return 2 * KvVectorBytes(type, head_size) * layers * kv_heads; }
};

}  // namespace rekindle
