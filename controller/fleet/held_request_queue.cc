#include "controller/fleet/held_request_queue.h"

#include <algorithm>

#include "core/base/units.h"

namespace rekindle {

Status HeldRequestQueue::Add(HeldRequest& request, absl::Duration max_wait, absl::Time now) {
  const std::lock_guard lock(mutex_);
  const auto size_bytes = static_cast<int64_t>(request.size_bytes);
  if (!requests_.Admits(request.tenant) || !bytes_.Admits(request.tenant, size_bytes)) {
    return ResourceExhausted("too many requests are waiting for an engine to be ready; try again");
  }
  requests_.Add(request.tenant);
  bytes_.Add(request.tenant, size_bytes);
  entries_.push_back({std::move(request), max_wait, now});
  return OkStatus();
}

std::vector<HeldRequestQueue::Outcome> HeldRequestQueue::Release(
    absl::FunctionRef<bool(const std::string& name)> may_go_on, absl::Time now) {
  const std::lock_guard lock(mutex_);
  std::vector<Outcome> outcomes;
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    HeldRequest& request = entry->request;
    Status status;
    if (!may_go_on(request.name) && !request.has_left()) {
      if (now - entry->arrival < entry->max_wait) {
        ++entry;
        continue;
      }
      status = Unavailable("no engine for this model came into service within {}",
                           FormatTime(entry->max_wait));
    }
    requests_.Add(request.tenant, -1);
    bytes_.Add(request.tenant, -static_cast<int64_t>(request.size_bytes));
    outcomes.push_back({std::move(request.done), status});
    entry = entries_.erase(entry);
  }
  return outcomes;
}

int HeldRequestQueue::CountFor(const std::vector<std::string>& names) const {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(std::ranges::count_if(entries_, [&](const Entry& entry) {
    return entry.request.name.empty() || std::ranges::count(names, entry.request.name) > 0;
  }));
}

}  // namespace rekindle
