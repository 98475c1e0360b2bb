// Where activations and KV lie in memory. These layouts are the same for every SIMD target.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/token.h"
#include "engine/program/kv_layout.h"
#include "engine/step.h"

namespace rekindle::cpu {

inline constexpr int kCacheLineBytes = 64;

// The left operand of a product is tiled as [rows / 12][columns / 16][12][16]. A kernel then
// reaches all its rows at constant offsets from one pointer and reads memory in order, while each
// chunk of 16 columns of a row still fills one cache line. So the kernel that produces an operand
// can write it in this layout, and nothing is repacked.
inline constexpr int kTileRows = 12;
inline constexpr int kChunkColumns = 16;
inline constexpr int kChunkFloats = kTileRows * kChunkColumns;

// Products compute whole multiples of this many columns, so their operands are padded to it.
inline constexpr int kColumnMultiple = 32;

template <typename T>
constexpr T DivideUp(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T RoundUp(T value, T multiple) {
  return DivideUp(value, multiple) * multiple;
}

// Returns a column's distance from the start of its row in a tiled matrix, in floats.
constexpr size_t TiledOffset(size_t column) {
  return column / kChunkColumns * kChunkFloats + column % kChunkColumns;
}

// A view of a matrix of floats, either tiled or row by row.
struct Rows {
  float* data = nullptr;
  int width = 0;  // A multiple of kChunkColumns.
  bool tiled = false;

  float* Row(size_t row) const {
    if (!tiled) return data + row * width;
    return data + row / kTileRows * kTileRows * width + row % kTileRows * kChunkColumns;
  }
  size_t Offset(size_t column) const { return tiled ? TiledOffset(column) : column; }
};

// Copies one row between matrices of equal width.
inline void CopyRow(const Rows& from, int from_row, const Rows& to, int to_row) {
  const float* source = from.Row(from_row);
  float* destination = to.Row(to_row);
  for (int column = 0; column < from.width; column += kChunkColumns) {
    std::memcpy(destination + to.Offset(column), source + from.Offset(column),
                kChunkColumns * sizeof(float));
  }
}

// IEEE half precision, as bits.
using Half = uint16_t;

// A view of the KV pool, which is an array of pages: [block][layer][KV head]. Unlike the
// scheduler's page, a page here is thus only one head of one layer of a block. It holds the values
// as [token][head_size], then the keys as [head_size][token], so each is already the right-hand
// operand of a product. Values come first so that reading their last row, padded to
// kColumnMultiple, stays within the page. The elements are Half or int8_t. With int8_t, the page
// ends with BF16 scales, as [keys, values][token].
class KvPool {
 public:
  KvPool(std::byte* data, const KvLayout& kv) : KvPool(data, kv.full, kv.page_bytes()) {}
  KvPool(std::byte* data, const KvGroup& layout, size_t block_bytes)
      : data_(data),
        kv_heads_(layout.kv_heads),
        matrix_bytes_((layout.type == KvType::k8Bit ? sizeof(int8_t) : sizeof(Half)) *
                      kBlockTokens * layout.head_size),
        page_bytes_(KvVectorBytes(layout.type, layout.head_size) * 2 * kBlockTokens),
        block_bytes_(block_bytes) {}

  size_t block_bytes() const { return block_bytes_; }
  std::byte* Block(BlockId block) const { return data_ + block * block_bytes_; }

  std::byte* Values(BlockId block, int layer, int head) const {
    return Block(block) + (layer * kv_heads_ + head) * page_bytes_;
  }
  std::byte* Keys(BlockId block, int layer, int head) const {
    return Values(block, layer, head) + matrix_bytes_;
  }
  uint16_t* Scales(BlockId block, int layer, int head) const {
    return reinterpret_cast<uint16_t*>(Keys(block, layer, head) + matrix_bytes_);
  }

 private:
  std::byte* data_;
  size_t kv_heads_;
  size_t matrix_bytes_;
  size_t page_bytes_;
  size_t block_bytes_;
};

}  // namespace rekindle::cpu
