#include "engine/kv/retention/age_queue.h"

#include <algorithm>
#include <functional>

namespace rekindle {

void AgeQueue::Offer(int number, int64_t used_ns, int numbers) {
  if (!Gather({used_ns, number})) return;
  std::ranges::push_heap(oldest_, std::greater());
  if (Trim(numbers)) std::ranges::make_heap(oldest_, std::greater());
}

std::optional<int> AgeQueue::Oldest(int numbers, UsedNs used_ns) {
  while (!oldest_.empty() || Refill(numbers, used_ns)) {
    const auto [offered_ns, number] = oldest_.front();
    if (used_ns(number) == offered_ns) return number;
    std::ranges::pop_heap(oldest_, std::greater());
    oldest_.pop_back();
  }
  return std::nullopt;
}

bool AgeQueue::Gather(Rank rank) {
  if (rank >= horizon_) return false;
  oldest_.push_back(rank);
  return true;
}

// If the heap has grown to twice its share of the blocks, this keeps only the older half and
// returns true. The entries are then no longer in heap order.
bool AgeQueue::Trim(int numbers) {
  const int share = 8 + numbers / 16;
  if (std::ssize(oldest_) / 2 < share) return false;
  std::ranges::nth_element(oldest_, oldest_.begin() + share);
  horizon_ = oldest_[share];
  oldest_.resize(share);
  return true;
}

bool AgeQueue::Refill(int numbers, UsedNs used_ns) {
  if (std::exchange(horizon_, kNoHorizon) == kNoHorizon) return false;
  for (int number = 0; number < numbers; ++number) {
    const std::optional<int64_t> used = used_ns(number);
    if (used && Gather({*used, number})) Trim(numbers);
  }
  std::ranges::make_heap(oldest_, std::greater());
  return !oldest_.empty();
}

}  // namespace rekindle
