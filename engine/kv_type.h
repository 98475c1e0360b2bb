// How keys and values are stored.
#pragma once

#include <cstdint>

namespace rekindle {

// With k8Bit, one token's key or value in one head is a vector of signed bytes and a BF16 scale:
// the largest magnitude over kLargestCode, and at least kLeastScale.
//
// Keys have channels far larger than the rest, which would leave those only a few of the codes. So
// after RoPE, queries and keys are both mixed: each run of HadamardSize() elements is multiplied by
// Sylvester's Hadamard matrix over the root of its order. That is a rotation, and changes no score.
enum class KvType { k16Bit, k8Bit };

inline constexpr float kLargestCode = 127;
// Keeps a scale's inverse finite, and its product with an attention weight a normal number.
inline constexpr float kLeastScale = 0x1p-40F;

// The largest power of two that divides the head's size.
constexpr int HadamardSize(int head_size) { return head_size & -head_size; }

// Of one token's key or value in one head.
constexpr int64_t KvVectorBytes(KvType type, int64_t head_size) {
  return type == KvType::k8Bit ? head_size + 2 : 2 * head_size;
}

}  // namespace rekindle
