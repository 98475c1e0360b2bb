#pragma once

#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"

namespace rekindle {

// Limits a queue that tenants share. Below the limit, it admits anything. At the limit, it still
// admits a tenant that has less than an equal share, so a flood shuts out only its sender. With n
// tenants the total can therefore reach the limit times 1 + 1/2 + ... + 1/n. An empty queue admits
// any amount, since trying again would never help. Not thread-safe.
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

  // Records that `tenant` has entered the queue or, with a negative `amount`, has left it.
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
