#include "core/pool_sizing.h"

namespace rekindle {

int64_t LeastPoolPages(const CacheShape& shape, int tokens, int block_tokens) {
  return PagesInUse(shape, tokens, block_tokens) + (tokens > block_tokens ? shape.state_pages : 0);
}

int MostTokens(const CacheShape& shape, int64_t pages, int limit, int block_tokens) {
  if (LeastPoolPages(shape, limit, block_tokens) <= pages) return limit;
  int fits = 0;
  int too_many = limit;
  while (too_many - fits > 1) {
    const int middle = fits + (too_many - fits) / 2;
    (LeastPoolPages(shape, middle, block_tokens) <= pages ? fits : too_many) = middle;
  }
  return fits;
}

}  // namespace rekindle
