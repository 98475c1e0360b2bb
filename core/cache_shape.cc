#include "core/cache_shape.h"

#include <bit>

namespace rekindle {
namespace {

// The finaliser of SplitMix64, which maps distinct numbers to distinct, unrelated ones.
constexpr uint64_t Scramble(uint64_t x) {
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31U);
}

}  // namespace

// A block's key is a cryptographic hash, so flipping a fixed pattern of its bits gives a key that
// is as unlikely as any other to be another block's. Stored caches depend on these patterns.
BlockKey PageKey(const CacheShape& shape, GroupBlock of, const BlockKey& block_key, int page,
                 int block_tokens) {
  if (of.group == CacheGroup::kFull) return block_key;
  const bool is_window = of.group == CacheGroup::kWindow;
  if (is_window && shape.full_pages == 0 && page == 0 &&
      int64_t{of.block + 1} * block_tokens <= shape.window_tokens) {
    return block_key;
  }
  const auto window = static_cast<uint64_t>(is_window ? shape.window_tokens : 0);
  const uint64_t pattern = Scramble(window << 32U | static_cast<uint64_t>(page + 1));
  const auto halves = std::bit_cast<std::array<uint64_t, 2>>(block_key.bytes);
  return {std::bit_cast<decltype(BlockKey::bytes)>(
      std::array{halves[0] ^ pattern, halves[1] ^ Scramble(pattern)})};
}

std::vector<GroupBlock> CheckpointAt(const CacheShape& shape, int point, int block_tokens) {
  std::vector<GroupBlock> parts;
  if (shape.window_pages > 0) {
    const int first = shape.FirstWindowBlock(point * block_tokens, block_tokens);
    for (int block = first; block < point; ++block) parts.push_back({CacheGroup::kWindow, block});
  }
  if (shape.state_pages > 0 && point > 0) parts.push_back({CacheGroup::kState, point - 1});
  return parts;
}

int ResumePoint(const CacheShape& shape, int most, absl::FunctionRef<bool(GroupBlock)> holds,
                int block_tokens) {
  int window_from = most;  // The window group holds the blocks from this one up to `point`.
  for (int point = most; point > 0; --point) {
    window_from = std::min(window_from, point);
    if (shape.state_pages > 0 && !holds({CacheGroup::kState, point - 1})) continue;
    if (shape.window_pages == 0) return point;
    const int first = shape.FirstWindowBlock(point * block_tokens, block_tokens);
    while (window_from > first && holds({CacheGroup::kWindow, window_from - 1})) --window_from;
    if (window_from <= first) return point;
    // Every point after the missing block needs it.
    point = window_from;
  }
  return 0;
}

int64_t PagesInUse(const CacheShape& shape, int tokens, int block_tokens) {
  const int64_t blocks = BlocksFor(tokens, block_tokens);
  int64_t window_blocks = 0;
  if (shape.window_pages > 0) {
    // A window that does not start at a block's edge reaches into one more block.
    window_blocks = std::min<int64_t>(blocks, BlocksFor(shape.window_tokens - 1, block_tokens) + 1);
  }
  return blocks * shape.full_pages + window_blocks * shape.window_pages + shape.state_pages;
}

std::vector<ChainPage> ChainPages(const CacheShape& shape, std::span<const BlockKey> keys,
                                  std::span<const int> points, int block_tokens) {
  std::vector<ChainPage> pages;
  pages.reserve(keys.size());
  const auto add = [&](GroupBlock of) {
    for (int page = 0; page < shape.pages(of.group); ++page) {
      pages.push_back({PageKey(shape, of, keys[of.block], page, block_tokens), of});
    }
  };
  int listed = 0;  // The blocks before this have been listed, as far as they are needed.
  for (const int point : points) {
    const int previous = listed;
    for (; listed < point; ++listed) add({CacheGroup::kFull, listed});
    for (const GroupBlock part : CheckpointAt(shape, point, block_tokens)) {
      if (part.block >= previous) add(part);
    }
  }
  for (; listed < std::ssize(keys); ++listed) add({CacheGroup::kFull, listed});
  return pages;
}

}  // namespace rekindle
