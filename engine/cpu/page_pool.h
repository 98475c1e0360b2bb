// Where KV and recurrent states lie within their pages. This is the same for every SIMD target.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/program/kv_layout.h"
#include "engine/step.h"

namespace rekindle::cpu {

// IEEE half precision, as bits.
using Half = uint16_t;

// A view of a backend's pages.
struct PagePool {
  std::byte* data = nullptr;
  size_t page_bytes = 0;

  std::byte* Page(BlockId page) const { return data + page * page_bytes; }
};

// The pages that one group of attention has for a sequence, as [block][page].
struct BlockPages {
  const BlockId* pages = nullptr;
  int first_block = 0;
};

// One attention layer's part of the pages. Each KV head has one stretch of it for a block, which
// holds the values as [token][head_size] and then the keys as [head_size][token]. So each is
// already the right-hand operand of a product. Values come first so that reading their last row,
// padded to kColumnMultiple, stays within the stretch. The elements are Half or int8_t. With
// int8_t, the stretch ends with BF16 scales, as [keys, values][token].
class KvLayer {
 public:
  KvLayer(const PagePool& pool, const KvLayout& kv, CacheGroup group, int layer)
      : group_(kv[group]),
        pool_(pool),
        place_(kv.LayerPlace(group, layer)),
        block_pages_(kv.shape().pages(group)),
        head_bytes_(group_.layer_bytes() / group_.kv_heads),
        matrix_bytes_((group_.type == KvType::k8Bit ? sizeof(int8_t) : sizeof(Half)) *
                      kBlockTokens * group_.head_size) {}

  const KvGroup& group() const { return group_; }

  // These return the start of a head's matrices for the block that contains `position`.
  std::byte* Values(const BlockPages& blocks, int position, int head) const {
    const int block = position / kBlockTokens - blocks.first_block;
    return pool_.Page(blocks.pages[block * block_pages_ + place_.page]) + place_.offset_bytes +
           head * head_bytes_;
  }
  std::byte* Keys(const BlockPages& blocks, int position, int head) const {
    return Values(blocks, position, head) + matrix_bytes_;
  }
  uint16_t* Scales(const BlockPages& blocks, int position, int head) const {
    return reinterpret_cast<uint16_t*>(Keys(blocks, position, head) + matrix_bytes_);
  }

 private:
  KvGroup group_;
  PagePool pool_;
  PagePlace place_;
  int block_pages_;
  size_t head_bytes_;
  size_t matrix_bytes_;
};

// One recurrent layer's part of the pages. A head's piece is [value_size / 16][key_size][16], so
// that a few columns of the state lie together. A piece of the convolution is
// [conv_taps - 1][piece_channels()] with the oldest input first, and is padded with zeros.
class StateLayer {
 public:
  StateLayer(const PagePool& pool, const KvLayout& kv, int layer)
      : pool_(pool),
        first_piece_(layer * kv.state.layer_pieces()),
        page_pieces_(kv.pieces_per_page()),
        piece_bytes_(kv.state.piece_bytes()) {}

  float* Piece(const BlockId* pages, int piece) const {
    piece += first_piece_;
    return reinterpret_cast<float*>(pool_.Page(pages[piece / page_pieces_]) +
                                    piece % page_pieces_ * piece_bytes_);
  }

 private:
  PagePool pool_;
  int first_piece_;
  int page_pieces_;
  size_t piece_bytes_;
};

}  // namespace rekindle::cpu
