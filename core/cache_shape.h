// What a model caches, as everything outside the backends sees it.
//
// All memory, on the device and in every tier, is divided into pages of one size. A page is what
// the pool, the tiers and the files call a block, and has a key of its own. A model's layers fall
// into at most three groups, and each group takes a whole number of pages for a block of tokens.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/block_key.h"
#include "core/token.h"

namespace rekindle {

enum class CacheGroup : uint8_t {
  kFull,    // Layers that attend to every earlier token.
  kWindow,  // Layers that attend to the latest tokens only.
  // Recurrent layers. What they cache for a block is a snapshot: their state after its last token.
  kState,
};
inline constexpr std::array kCacheGroups = {CacheGroup::kFull, CacheGroup::kWindow,
                                            CacheGroup::kState};

// A group that the model lacks has no pages. The default is a model of full attention alone.
struct CacheShape {
  int full_pages = 1;     // 0 or 1.
  int window_pages = 0;   // For each block.
  int window_tokens = 0;  // How many tokens a token attends to, counting itself.
  int state_pages = 0;    // For one state.

  // Whether the model has only the full group. Any run of blocks from the start is then a hit, and
  // any block can be computed again by itself.
  bool is_plain() const { return window_pages == 0 && state_pages == 0; }
  int pages(CacheGroup group) const {
    return std::array{full_pages, window_pages, state_pages}[static_cast<size_t>(group)];
  }
  // Returns the first block that the window group's token at `position` attends to.
  int FirstWindowBlock(int position, int block_tokens = kBlockTokens) const {
    return std::max(0, position - window_tokens + 1) / block_tokens;
  }

  bool operator==(const CacheShape&) const = default;
};

// The pages that one group has for one block of a sequence. They are useless unless all are there.
struct GroupBlock {
  CacheGroup group = CacheGroup::kFull;
  int block = 0;

  friend auto operator<=>(const GroupBlock&, const GroupBlock&) = default;
};

// Returns the key of one of the pages of `of`, whose block has the key `block_key`. This takes no
// hashing. The full group's page has the block's own key. So does the first page of a model that
// has only a window, while the block lies within the first window, since its KV is then that of
// full attention.
BlockKey PageKey(const CacheShape& shape, GroupBlock of, const BlockKey& block_key, int page,
                 int block_tokens = kBlockTokens);

// A resume point is a number of whole blocks after which computing can go on. It needs the full
// group's blocks before it, and a checkpoint: the blocks of the window that ends there, and the
// snapshot of the last block. This lists the checkpoint, which is empty at point 0.
std::vector<GroupBlock> CheckpointAt(const CacheShape& shape, int point,
                                     int block_tokens = kBlockTokens);

// Returns the latest resume point, up to `most`, whose checkpoint is held. The caller has found
// that the full group, if there is one, holds the first `most` blocks. `holds` is asked about each
// block of each other group at most once, from the end backwards.
int ResumePoint(const CacheShape& shape, int most, absl::FunctionRef<bool(GroupBlock)> holds,
                int block_tokens = kBlockTokens);

// Returns the pages that a sequence of this many tokens needs between two steps.
int64_t PagesInUse(const CacheShape& shape, int tokens, int block_tokens = kBlockTokens);

struct ChainPage {
  BlockKey key;
  GroupBlock of;
};

// Lists the pages of the chain with these block keys and with checkpoints at `points`, which ascend
// and are at most keys.size(). Each checkpoint follows the full blocks that it needs, so whatever
// keeps the start of this list, and gives up its end, keeps the most that can be used.
std::vector<ChainPage> ChainPages(const CacheShape& shape, std::span<const BlockKey> keys,
                                  std::span<const int> points, int block_tokens = kBlockTokens);

}  // namespace rekindle
