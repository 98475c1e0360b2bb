#include "controller/fleet/held_request_queue.h"

#include <algorithm>

#include "core/base/units.h"

namespace rekindle {

Status HeldRequestQueue::Add(HeldRequest& waiter, absl::Duration max_wait, absl::Time now) {
  const auto size_bytes = static_cast<int64_t>(waiter.size_bytes);
  if (!requests_.Admits(waiter.tenant) || !bytes_.Admits(waiter.tenant, size_bytes)) {
    return ResourceExhausted("too many requests are waiting for an engine to be ready; try again");
  }
  requests_.Add(waiter.tenant);
  bytes_.Add(waiter.tenant, size_bytes);
  entries_.push_back({std::move(waiter), max_wait, now});
  return OkStatus();
}

std::vector<HeldRequestQueue::Outcome> HeldRequestQueue::Release(
    absl::FunctionRef<bool(const std::string& name)> may_go_on, absl::Time now) {
  std::vector<Outcome> outcomes;
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    HeldRequest& waiter = entry->waiter;
    Status status;
    if (!may_go_on(waiter.name) && !waiter.has_left()) {
      if (now - entry->arrival < entry->max_wait) {
        ++entry;
        continue;
      }
      status = Unavailable("no engine for this model came into service within {}",
                           FormatTime(entry->max_wait));
    }
    requests_.Add(waiter.tenant, -1);
    bytes_.Add(waiter.tenant, -static_cast<int64_t>(waiter.size_bytes));
    outcomes.push_back({std::move(waiter.done), status});
    entry = entries_.erase(entry);
  }
  return outcomes;
}

int HeldRequestQueue::CountFor(const std::vector<std::string>& names) const {
  return static_cast<int>(std::ranges::count_if(entries_, [&](const Entry& entry) {
    return entry.waiter.name.empty() || std::ranges::count(names, entry.waiter.name) > 0;
  }));
}

}  // namespace rekindle
