// What a model caches, and how it is stored.
#pragma once

#include <cstdint>

#include "core/cache_shape.h"
#include "core/token.h"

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

// Attention layers that have one shape and one window.
struct KvGroup {
  int layers = 0;                // It is 0 if the model lacks this group.
  int heads = 0;                 // Query heads. They take no space in the cache.
  int kv_heads = 0;              // Divides `heads`.
  int head_size = 0;             // A multiple of 16.
  KvType type = KvType::k16Bit;  // This comes from a flag, not from the checkpoint.
  // How many tokens a token attends to, counting itself. It is 0 for all of them.
  int window_tokens = 0;

  int query_width() const { return heads * head_size; }
  int qkv_width() const { return (heads + 2 * kv_heads) * head_size; }
  // The size of one block's keys and values in one layer.
  int64_t layer_bytes() const {
    return 2 * KvVectorBytes(type, head_size) * kv_heads * kBlockTokens;
  }
  // The size of one token's keys and values over all layers.
  int64_t bytes_per_token() const { return layer_bytes() / kBlockTokens * layers; }
};

// The most tokens that a convolution reads.
inline constexpr int kMaxConvTaps = 8;

// Recurrent layers that have one shape. A layer's state is a matrix of key_size * value_size
// numbers for each head, and the last inputs of its convolution. Whatever the KvType, it is FP32.
//
// The state is cut into pieces of one size, so that it fills pages of any size: each layer has one
// piece for each head, followed by conv_pieces() pieces for the convolution. A backend chooses the
// order of the numbers within a piece.
struct StateGroup {
  int layers = 0;      // It is 0 if the model lacks this group.
  int heads = 0;       // Heads of values.
  int key_heads = 0;   // Heads of keys and of queries. It divides `heads`.
  int key_size = 0;    // A multiple of 16.
  int value_size = 0;  // A multiple of 16.
  int conv_taps = 0;   // The tokens that the convolution reads, from 2 to kMaxConvTaps.

  int key_width() const { return key_heads * key_size; }
  int value_width() const { return heads * value_size; }
  int conv_channels() const { return 2 * key_width() + value_width(); }

  int64_t piece_bytes() const { return int64_t{sizeof(float)} * key_size * value_size; }
  // The consecutive channels whose last conv_taps - 1 inputs share a piece. It is a multiple of 32.
  int piece_channels() const { return key_size * value_size / (conv_taps - 1) / 32 * 32; }
  int conv_pieces() const { return (conv_channels() + piece_channels() - 1) / piece_channels(); }
  int layer_pieces() const { return heads + conv_pieces(); }
  int64_t bytes() const { return layers == 0 ? 0 : piece_bytes() * layer_pieces() * layers; }
};

// Where something lies among the pages that its group has for one block, or for one state.
struct PagePlace {
  int page = 0;
  int64_t offset_bytes = 0;
};

// All that a model caches, and how that is cut into pages of one size; see core/cache_shape.h. At
// least one of the two groups of attention has layers.
//
// A page holds whole layers of a block, or whole pieces of a state, from its start and with no
// gaps. A page is given to one group after another, so what has not been written yet may hold any
// bits, including those of a NaN.
struct KvLayout {
  KvGroup full{};
  KvGroup window{};
  StateGroup state{};

  KvType type() const { return full.type; }
  void set_type(KvType type) { full.type = window.type = type; }
  // `group` must be kFull or kWindow.
  const KvGroup& operator[](CacheGroup group) const {
    return group == CacheGroup::kWindow ? window : full;
  }
  KvGroup& operator[](CacheGroup group) { return group == CacheGroup::kWindow ? window : full; }

  // A page holds a whole block of the full group, or of the window group if it is the only one.
  int64_t page_bytes() const;
  CacheShape shape() const;
  PagePlace LayerPlace(CacheGroup group, int layer) const;
  // Piece `piece` of layer `layer` is number layer * layer_pieces() + piece of the whole state.
  int pieces_per_page() const { return static_cast<int>(page_bytes() / state.piece_bytes()); }
  // Returns how much of one of a group's pages is in use. The rest is never read or written.
  int64_t UsedBytes(CacheGroup group, int page) const;
};

}  // namespace rekindle
