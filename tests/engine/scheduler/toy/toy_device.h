// A toy model on a device of its own. All that the model knows of the tokens up to a position is
// one number, the context, and every page records the contexts that it was computed from. So a
// slice can check that it reads exactly the pages of its own position and history.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "core/cache_shape.h"
#include "engine/step.h"

namespace rekindle {

inline constexpr int kToyVocab = 1000;

// Returns the toy model's answer, worked out without any pages.
std::vector<Token> Answer(const std::vector<Token>& prompt, size_t count);

class ToyDevice {
 public:
  // What one page holds for one token. A state fills only the first cell of each of its pages.
  struct Cell {
    uint32_t before = 0;  // The context before the token, and after it.
    uint32_t after = 0;
    int position = -1;
    CacheGroup group = CacheGroup::kFull;
    int page = 0;

    bool operator==(const Cell&) const = default;
  };
  using Page = std::vector<Cell>;

  ToyDevice(int pages, const CacheShape& shape, int block_tokens)
      : shape_(shape), block_tokens_(block_tokens), pages_(pages, Page(block_tokens)) {}

  // Runs the step and returns its tokens. The test fails if a slice reads anything that is not its
  // own, or conflicts with another slice or with a transfer.
  std::vector<SampledToken> Run(const Step& step);

  // No step may use a page while it is being loaded, or write it while it is being stored.
  void BeginLoad(BlockId id);
  // After a miss, `content` is null.
  void EndLoad(BlockId id, const Page* content);
  void BeginStore(BlockId id) { ++stores_[id]; }
  const Page& EndStore(BlockId id);

 private:
  struct Use {
    const Slice* slice = nullptr;
    bool is_written = false;
  };

  Page& Access(const Slice& slice, BlockId id, bool writes);
  // Returns the cells of one page that an attention group has for `block`.
  Cell* CellsOf(const Slice& slice, CacheGroup group, int page, int block, bool writes);
  // Checks all that the slice reads, and returns the context before its first token.
  uint32_t ReadContext(const Slice& slice);
  uint32_t RunSlice(const Slice& slice);

  const CacheShape shape_;
  const int block_tokens_;
  std::vector<Page> pages_;
  std::map<BlockId, int> loads_;
  std::map<BlockId, int> stores_;
  std::map<BlockId, Use> uses_;  // The pages that the running step has used.
  std::vector<Token> last_sampled_;
};

}  // namespace rekindle
