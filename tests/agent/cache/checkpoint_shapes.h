#pragma once

#include <span>
#include <vector>

#include "core/cache_shape.h"
#include "engine/block_store.h"

namespace rekindle {

inline constexpr CacheShape kRecurrentShape = {.state_pages = 5};
inline constexpr CacheShape kMixedShape = {.window_pages = 2, .window_tokens = 3 * kBlockTokens};
inline constexpr CacheShape kWindowShape = {
    .full_pages = 0, .window_pages = 1, .window_tokens = 4 * kBlockTokens};

inline std::vector<BlockKey> PageKeys(const CacheShape& shape, std::span<const BlockKey> keys,
                                      const std::vector<int>& points) {
  std::vector<BlockKey> pages;
  for (const ChainPage& page : ChainPages(shape, keys, points)) pages.push_back(page.key);
  return pages;
}

inline std::vector<BlockKey> CheckpointKeys(const CacheShape& shape, std::span<const BlockKey> keys,
                                            int point) {
  std::vector<BlockKey> pages;
  for (const ChainPage& page : ChainPages(shape, keys, {&point, 1})) {
    if (page.of.group != CacheGroup::kFull) pages.push_back(page.key);
  }
  return pages;
}

// Returns where an engine would resume after this answer to a lookup of `blocks` blocks.
inline int PointOf(const CacheShape& shape, const StoredPrefix& prefix, size_t blocks) {
  return ResumePoint(shape, static_cast<int>(shape.full_pages > 0 ? prefix.tiers.size() : blocks),
                     [&](GroupBlock of) { return prefix.checkpoints.contains(of); });
}

}  // namespace rekindle
