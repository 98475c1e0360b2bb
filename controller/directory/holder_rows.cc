#include "controller/directory/holder_rows.h"

#include <algorithm>
#include <bit>

namespace rekindle {
namespace {

// Calls the table's Prefetch() for keys that are about to be looked up in order.
template <typename KeyAt>
class Lookahead {
 public:
  Lookahead(const HolderTable& table, int keys, KeyAt key_at)
      : table_(table), keys_(keys), key_at_(key_at) {}

  uint64_t Key(int index) {
    for (; fetched_ < std::min(index + HolderTable::kPrefetchDistance, keys_); ++fetched_) {
      table_.Prefetch(key_at_(fetched_));
    }
    return key_at_(index);
  }

 private:
  const HolderTable& table_;
  const int keys_;
  const KeyAt key_at_;
  int fetched_ = 0;
};

// Clears the bits of the holders that lack one of `count` keys. It stops once none is left, so it
// makes at most one lookup that finds nothing.
template <typename KeyAt>
void KeepHoldersOfAll(const HolderTable& table, int count, KeyAt key_at, std::span<uint64_t> bits,
                      std::span<uint64_t> scratch) {
  Lookahead keys(table, count, key_at);
  uint64_t any = 1;
  for (int i = 0; i < count && any != 0; ++i) {
    std::ranges::fill(scratch, 0);
    table.Collect(keys.Key(i), scratch);
    any = 0;
    for (size_t word = 0; word < bits.size(); ++word) any |= bits[word] &= scratch[word];
  }
}

}  // namespace

HolderRows::HolderRows(const HolderTable& table, std::span<const BlockKey> keys, CacheGroup group,
                       const CacheShape& shape, int block_tokens)
    : words_(keys.size() / 64 + 1), rows_((table.holders() + 1) * words_) {
  const int blocks = static_cast<int>(keys.size());
  if (group == CacheGroup::kFull) {
    Lookahead full(table, blocks, [keys](int block) { return keys[block].Short(); });
    Fill(table.holders(), blocks,
         [&](int block, std::span<uint64_t> bits) { return table.Collect(full.Key(block), bits); });
    return;
  }
  const auto key_of = [&](int block, int page) {
    return PageKey(shape, {group, block}, keys[block], page, block_tokens).Short();
  };
  Lookahead first_pages(table, blocks, [&](int block) { return key_of(block, 0); });
  std::vector<uint64_t> scratch(table.holders() / 64 + 1);
  Fill(table.holders(), blocks, [&](int block, std::span<uint64_t> bits) {
    if (table.Collect(first_pages.Key(block), bits)) {
      const auto later_page = [&](int i) { return key_of(block, i + 1); };
      KeepHoldersOfAll(table, shape.pages(group) - 1, later_page, bits, scratch);
    }
    return true;
  });
}

// Neighbouring blocks mostly have the same holders, so a holder is visited only at a block where it
// appears or disappears.
template <typename Collect>
void HolderRows::Fill(int holders, int blocks, Collect collect) {
  std::vector<uint64_t> before(holders / 64 + 1);
  std::vector<uint64_t> here(before.size());
  std::vector<int> since(holders);
  for (int block = 0;; ++block) {
    std::ranges::fill(here, 0);
    const bool goes_on = block < blocks && collect(block, here);
    for (int word = 0; word < std::ssize(here); ++word) {
      for (uint64_t changed = here[word] ^ before[word]; changed != 0; changed &= changed - 1) {
        const int bit = std::countr_zero(changed);
        const int holder = 64 * word + bit;
        if ((here[word] >> bit & 1) != 0) {
          since[holder] = block;
        } else {
          Mark(holder, since[holder], block);
        }
      }
    }
    if (!goes_on) {
      blocks_ = block;
      return;
    }
    before.swap(here);
  }
}

void HolderRows::Mark(int holder, int begin, int end) {
  uint64_t* const row = &rows_[(holder + 1) * words_];
  for (int word = begin / 64; word <= end / 64; ++word) {
    const uint64_t from_begin = word == begin / 64 ? ~uint64_t{0} << begin % 64 : ~uint64_t{0};
    const uint64_t from_end = word == end / 64 ? ~uint64_t{0} << end % 64 : 0;
    row[word] |= from_begin & ~from_end;
  }
}

int HolderRows::Last(std::span<const int> holders, int end, uint64_t flip) const {
  uint64_t wanted = ~(~uint64_t{0} << end % 64);
  for (int word = end / 64; word >= 0; --word, wanted = ~uint64_t{0}) {
    uint64_t held = 0;
    for (const int holder : holders) held |= Row(holder)[word];
    const uint64_t found = (held ^ flip) & wanted;
    if (found != 0) return 64 * word + 63 - std::countl_zero(found);
  }
  return -1;
}

}  // namespace rekindle
