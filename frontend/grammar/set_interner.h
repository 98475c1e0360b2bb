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

// Numbers sets of values, each kept as a sorted list, so that equal sets get equal ids. Ids rise in
// the order in which the sets were first seen, and the empty set is 0. Not thread-safe.
template <typename T>
class SetInterner {
 public:
  using Id = uint32_t;

  SetInterner() { Intern({}); }
  // It cannot be copied, since the copy's keys would point into the original.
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

  // The view lives as long as the table.
  std::span<const T> operator[](Id id) const { return lists_[id]; }

  size_t size() const { return lists_.size(); }
  size_t size_bytes() const { return size_bytes_; }

 private:
  // An estimate for the map's slot, the vector and the allocator's header.
  static constexpr size_t kBytesPerList = 96;

  std::vector<std::vector<T>> lists_;
  absl::flat_hash_map<absl::Span<const T>, Id> ids_;  // Moving a vector leaves its values in place.
  size_t size_bytes_ = 0;
};

}  // namespace rekindle
