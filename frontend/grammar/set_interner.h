#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"

namespace rekindle {

// Gives each distinct set of values a small id, and stores the set once, as a sorted list. Ids rise
// in the order in which the sets were first seen, and the empty set has the id 0. Not thread-safe.
template <typename T>
class SetInterner {
 public:
  using Id = uint32_t;

  SetInterner() { Intern({}); }
  // An interner can be moved but not copied, because a copy's keys would point into the original.
  SetInterner(SetInterner&&) = default;
  SetInterner& operator=(SetInterner&&) = default;

  // `values` may be in any order, and may repeat.
  Id Intern(std::vector<T> values) {
    std::sort(values.begin(), values.end());
    values.erase(std::unique(values.begin(), values.end()), values.end());
    const auto [entry, is_new] = ids_.try_emplace(absl::MakeConstSpan(values), lists_.size());
    if (is_new) {
      size_bytes_ += values.capacity() * sizeof(T) + kBytesPerList;
      lists_.push_back(std::move(values));
    }
    return entry->second;
  }

  // The view lives as long as the interner.
  std::span<const T> operator[](Id id) const { return lists_[id]; }

  size_t size() const { return lists_.size(); }
  size_t size_bytes() const { return size_bytes_; }

 private:
  // The estimated overhead of a set: the map's slot, the vector and the allocator's header.
  static constexpr size_t kBytesPerList = 96;

  std::vector<std::vector<T>> lists_;
  // The keys point into `lists_`. They stay valid because moving a vector leaves its values in
  // place.
  absl::flat_hash_map<absl::Span<const T>, Id> ids_;
  size_t size_bytes_ = 0;
};

}  // namespace rekindle
