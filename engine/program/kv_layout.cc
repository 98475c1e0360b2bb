#include "engine/program/kv_layout.h"

#include <algorithm>

namespace rekindle {
namespace {

// A page grows by at most this fraction if it then holds one more of the window's layers.
constexpr int kPaddingDivisor = 16;

// A group's pages hold `count` things of `bytes` each.
struct PageItems {
  int64_t count = 0;
  int64_t bytes = 0;
};

PageItems ItemsOf(const KvLayout& kv, CacheGroup group) {
  if (group != CacheGroup::kState) return {kv[group].layers, kv[group].layer_bytes()};
  if (kv.state.layers == 0) return {};
  return {int64_t{kv.state.layers} * kv.state.layer_pieces(), kv.state.piece_bytes()};
}

}  // namespace

int64_t KvLayout::page_bytes() const {
  const KvGroup& first = full.layers > 0 ? full : window;
  int64_t bytes = first.layer_bytes() * first.layers;
  if (state.layers > 0) bytes = std::max(bytes, state.piece_bytes());
  if (window.layers == 0) return bytes;
  const int64_t layer = window.layer_bytes();
  const int64_t rounded = (bytes + layer - 1) / layer * layer;
  return bytes < layer || rounded - bytes <= bytes / kPaddingDivisor ? rounded : bytes;
}

CacheShape KvLayout::shape() const {
  const auto pages = [&](CacheGroup group) {
    const PageItems items = ItemsOf(*this, group);
    if (items.count == 0) return 0;
    const int64_t in_page = page_bytes() / items.bytes;
    return static_cast<int>((items.count + in_page - 1) / in_page);
  };
  return {.full_pages = pages(CacheGroup::kFull),
          .window_pages = pages(CacheGroup::kWindow),
          .window_tokens = window.layers > 0 ? window.window_tokens : 0,
          .state_pages = pages(CacheGroup::kState)};
}

PagePlace KvLayout::LayerPlace(CacheGroup group, int layer) const {
  const int64_t bytes = (*this)[group].layer_bytes();
  const int64_t in_page = page_bytes() / bytes;
  return {static_cast<int>(layer / in_page), layer % in_page * bytes};
}

int64_t KvLayout::UsedBytes(CacheGroup group, int page) const {
  const PageItems items = ItemsOf(*this, group);
  const int64_t in_page = page_bytes() / items.bytes;
  return std::min(in_page, items.count - page * in_page) * items.bytes;
}

}  // namespace rekindle
