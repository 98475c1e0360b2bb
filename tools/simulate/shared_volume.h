#pragma once

#include <cstdint>
#include <deque>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "core/block_key.h"

namespace rekindle {

// The contents of the volume that every node sees: within its quota, the oldest block goes,
// unless it was used since it was last the oldest.
class SharedVolume {
 public:
  explicit SharedVolume(int64_t blocks) : capacity_(blocks) {}

  bool enabled() const { return capacity_ > 0; }
  bool Holds(const BlockKey& key) const { return used_.contains(key.Short()); }

  // The end of the run of held keys that starts at `from`.
  size_t RunEnd(std::span<const BlockKey> keys, size_t from) const {
    while (from < keys.size() && Holds(keys[from])) ++from;
    return from;
  }

  void Add(const BlockKey& key) {
    if (!used_.try_emplace(key.Short(), false).second) return;
    order_.push_back(key.Short());
    for (; std::ssize(used_) > capacity_; order_.pop_front()) {
      if (std::exchange(used_[order_.front()], false)) {
        order_.push_back(order_.front());
      } else {
        used_.erase(order_.front());
      }
    }
  }

  // Says whether it is held.
  bool Use(const BlockKey& key) {
    const auto found = used_.find(key.Short());
    if (found != used_.end()) found->second = true;
    return found != used_.end();
  }

 private:
  const int64_t capacity_;
  absl::flat_hash_map<uint64_t, bool> used_;
  std::deque<uint64_t> order_;
};

}  // namespace rekindle
