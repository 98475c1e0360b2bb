#include "engine/kv/window_pages.h"

#include <algorithm>
#include <iterator>
#include <limits>

namespace rekindle {
namespace {

// A slice of a prompt needs window pages for all its tokens at once, and a block of the window can
// be ten times the size of a full one. So these extra pages are limited to a ninth of what the
// sequence holds anyway. A short sequence gets as many as one of kLongSequenceTokens, since its
// slices would otherwise be too small to keep a device busy.
constexpr int kExtraPagesDivisor = 9;
constexpr int kLongSequenceTokens = 32768;

}  // namespace

WindowPages::WindowPages(const CachedPrefix& prefix, int point, std::vector<BlockPin> pins)
    : shape_(prefix.shape()),
      block_tokens_(prefix.block_tokens()),
      pins_(std::make_move_iterator(pins.begin()), std::make_move_iterator(pins.end())) {
  if (shape_.window_pages == 0) return;
  first_block_ = shape_.FirstWindowBlock(point * block_tokens_, block_tokens_);
  const int window = PagesFor(prefix, shape_.window_tokens + block_tokens_);
  const int full = BlocksFor(std::max(prefix.tokens(), kLongSequenceTokens), block_tokens_);
  const int extra = std::max((window + full) / kExtraPagesDivisor, shape_.window_pages);
  most_blocks_ = (window + extra) / shape_.window_pages;
  if (first_block_ < point && !pins_[(point - first_block_) * shape_.window_pages - 1].is_last()) {
    shared_end_ = point;
  }
}

int WindowPages::PagesFor(const CachedPrefix& prefix, int tokens) {
  CacheShape window = prefix.shape();
  window.full_pages = window.state_pages = 0;
  return static_cast<int>(PagesInUse(window, tokens, prefix.block_tokens()));
}

int WindowPages::BlocksSoonPassed(const CachedPrefix& prefix, int first, int end, int max_tokens) {
  return std::max(0, std::min(prefix.FirstLastingWindowBlock(max_tokens), end) - first);
}

int WindowPages::PagesLacking(int position) const {
  if (shape_.window_pages == 0 || blocks() >= most_blocks_) return 0;
  return position / block_tokens_ < end_block() ? 0 : shape_.window_pages;
}

int WindowPages::PagesToReserve(const CachedPrefix& prefix, int max_tokens) const {
  if (shape_.window_pages == 0) return 0;
  const bool outgrows = BlocksFor(max_tokens - 1, block_tokens_) > end_block();
  return ((outgrows ? 1 : 0) + BlocksSoonPassed(prefix, first_block_, shared_end_, max_tokens)) *
         shape_.window_pages;
}

int WindowPages::Reach(int available) const {
  if (shape_.window_pages == 0) return std::numeric_limits<int>::max();
  const int more = std::min(available / shape_.window_pages, most_blocks_ - blocks());
  return (end_block() + more) * block_tokens_;
}

void WindowPages::Grow(BlockPool& pool, int end) {
  const int wanted = (BlocksFor(end, block_tokens_) - first_block_) * shape_.window_pages;
  while (pages() < wanted) pins_.push_back(pool.Allocate());
}

std::vector<BlockId> WindowPages::Table(int begin, int end) const {
  const int first = shape_.FirstWindowBlock(begin, block_tokens_);
  const int count = (BlocksFor(end, block_tokens_) - first) * shape_.window_pages;
  std::vector<BlockId> table(count);
  auto pin = pins_.begin() + ptrdiff_t{first - first_block_} * shape_.window_pages;
  for (BlockId& id : table) id = (pin++)->id();
  return table;
}

void WindowPages::Publish(const CachedPrefix& prefix, int block, StorePage store) {
  const GroupBlock of = {CacheGroup::kWindow, block};
  for (int page = 0; page < shape_.window_pages; ++page) {
    BlockPin& pin = pins_[(block - first_block_) * shape_.window_pages + page];
    const BlockKey key = prefix.KeyOf(of, page);
    const bool is_new = prefix.pool().Publish(key, pin, {of.group, page});
    if (is_new) prefix.pool().SetKeeping(pin, Keeping::kExpendable);
    // With no full group, nothing else would show where conversations fork, so all is stored.
    if (shape_.full_pages == 0 && (is_new || !prefix.IsStored(of))) {
      store(key, pin, block < prefix.stored().disk_blocks);
    }
  }
}

void WindowPages::ReleaseBefore(int block) {
  for (; first_block_ < block; ++first_block_) {
    for (int page = 0; page < shape_.window_pages; ++page) pins_.pop_front();
  }
}

// Sequences share only a prefix, and share all the pages of a block alike.
double WindowPages::OthersShare() const {
  double share = 0;
  for (int i = 0; i < pages() && !pins_[i].is_last(); i += shape_.window_pages) {
    share += shape_.window_pages * (1 - 1.0 / pins_[i].holders());
  }
  return share;
}

void WindowPages::ForEachPin(absl::FunctionRef<void(const BlockPin&)> visit) const {
  std::ranges::for_each(pins_, visit);
}

}  // namespace rekindle
