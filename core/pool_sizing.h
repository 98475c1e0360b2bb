// Relates the size of a device's pool to the longest sequence that it can hold.
#pragma once

#include <cstdint>

#include "core/cache_shape.h"
#include "core/token.h"

namespace rekindle {

// Returns the pages of the smallest pool in which a sequence can reach `tokens` tokens. That is one
// state more than PagesInUse(), because the step that follows a snapshot reads the snapshot and
// writes another state. A step's size does not matter, since a slice is cut to the pages it finds.
int64_t LeastPoolPages(const CacheShape& shape, int tokens, int block_tokens = kBlockTokens);

// Returns the most tokens, up to `limit`, that a sequence can reach in a pool of `pages` pages.
int MostTokens(const CacheShape& shape, int64_t pages, int limit, int block_tokens = kBlockTokens);

}  // namespace rekindle
