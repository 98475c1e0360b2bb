#pragma once

#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"

namespace rekindle {

// What each tenant has in a bounded queue. Once that is full, it still takes from a tenant that has
// less than an equal share, so a flood shuts only its sender out. With n tenants the total can
// therefore reach the limit times 1 + 1/2 + ... + 1/n. An empty queue takes any amount, since
// trying again would never help. Not thread-safe.
class FairShare {
 public:
  explicit FairShare(int64_t limit) : limit_(limit) {}

  bool Admits(const std::string& tenant, int64_t amount = 1) const {
    if ((total_ == 0 && limit_ > 0) || total_ + amount <= limit_) return true;
    const auto own = used_.find(tenant);
    const int64_t tenants = std::ssize(used_) + (own == used_.end() ? 1 : 0);
    const int64_t share = (limit_ + tenants - 1) / tenants;
    return (own == used_.end() ? 0 : own->second) + amount <= share;
  }

  // `amount` may be negative.
  void Add(const std::string& tenant, int64_t amount = 1) {
    total_ += amount;
    if ((used_[tenant] += amount) == 0) used_.erase(tenant);
  }

 private:
  int64_t limit_;
  int64_t total_ = 0;
  absl::flat_hash_map<std::string, int64_t> used_;
};

}  // namespace rekindle
