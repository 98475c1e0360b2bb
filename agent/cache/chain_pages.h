// Walks over the pages of a chain in the order in which every tier values them.
#pragma once

#include <algorithm>
#include <span>

#include "agent/cache/cache_plan.h"
#include "core/cache_shape.h"

namespace rekindle {

struct PlacedPage {
  BlockKey key;
  GroupBlock of;
  int place = 0;  // How many pages come before it. Later pages are evicted sooner.
  // The last block of the shortest prefix that needs the page. That decides whether conversations
  // share the page, and whether it is worth a write.
  int last_block = 0;
};

// Visits the pages of ChainPages(), and returns their number.
template <typename Visit>
int ForEachChainPage(const CacheLimits& limits, std::span<const BlockKey> keys,
                     std::span<const int> points, Visit visit) {
  PlacedPage placed;
  const auto add = [&](const BlockKey& key, GroupBlock of) {
    placed.key = key;
    placed.of = of;
    placed.last_block = std::max(placed.last_block, of.block);
    visit(placed);
    ++placed.place;
  };
  if (limits.shape.is_plain()) {
    for (const BlockKey& key : keys) add(key, {CacheGroup::kFull, placed.place});
  } else {
    for (const ChainPage& page : ChainPages(limits.shape, keys, points, limits.block_tokens)) {
      add(page.key, page.of);
    }
  }
  return placed.place;
}

// Visits every page that an engine stores of a chain. Those are the pages of ChainPages(), unless
// the model has only a window. Then its other blocks follow, from `first_new_block` on.
template <typename Visit>
void ForEachStoredPage(const CacheLimits& limits, std::span<const BlockKey> keys,
                       std::span<const int> points, int first_new_block, Visit visit) {
  int place = ForEachChainPage(limits, keys, points, visit);
  const CacheShape& shape = limits.shape;
  if (shape.full_pages > 0 || shape.state_pages > 0) return;
  for (int block = first_new_block; block < std::ssize(keys); ++block) {
    const auto point = std::ranges::upper_bound(points, block);
    if (point != points.end() &&
        block >= shape.FirstWindowBlock(*point * limits.block_tokens, limits.block_tokens)) {
      continue;
    }
    const GroupBlock of = {CacheGroup::kWindow, block};
    for (int page = 0; page < shape.window_pages; ++page) {
      visit(PlacedPage{PageKey(shape, of, keys[block], page, limits.block_tokens), of, place++,
                       block});
    }
  }
}

}  // namespace rekindle
