#include "controller/kube/informer.h"

#include "core/base/backoff.h"
#include "core/base/clock.h"
#include "core/base/log.h"

namespace rekindle::kube {

Informer::Informer(const Client& client, ListOptions selection, std::function<void()> on_change)
    : selection_(std::move(selection)),
      on_change_(std::move(on_change)),
      thread_(
          [this, client](const std::stop_token& stop) { Run(client.WithStopToken(stop), stop); }) {}

bool Informer::listed() const {
  const std::lock_guard lock(mutex_);
  return listed_;
}

std::vector<Object> Informer::Objects() const {
  const std::lock_guard lock(mutex_);
  std::vector<Object> objects;
  for (const auto& [name, object] : objects_) objects.push_back(object);
  return objects;
}

Object Informer::Find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = objects_.find(name);
  return found == objects_.end() ? nullptr : found->second;
}

void Informer::Run(const Client& client, const std::stop_token& stop) {
  const auto record = [this](WatchEventType change, Object object) {
    Record(change, std::move(object));
  };
  Backoff backoff;
  std::string version;  // While this is empty, the objects must be listed before they are watched.
  Status logged;
  while (!stop.stop_requested()) {
    Status status = version.empty() ? List(client, version) : OkStatus();
    const absl::Time start = MonotonicNow();
    if (status.ok()) status = client.Watch(selection_, version, record);
    if (stop.stop_requested()) return;

    if (MonotonicNow() - start > absl::Seconds(5)) {
      backoff.Reset();
      logged = OkStatus();
    }
    if (absl::IsOutOfRange(status)) {
      LogInfo("listing {} again: {}", selection_.path, Message(status));
      version.clear();
      backoff.Reset();
    } else if (!status.ok() && status != logged) {
      LogWarning("cannot watch {}, and will keep trying: {}", selection_.path, Message(status));
      logged = status;
    }
    SleepUnlessStopped(backoff.Next(), stop);
  }
}

Status Informer::List(const Client& client, std::string& version) {
  ASSIGN_OR_RETURN(const ObjectList listing, client.List(selection_));
  version = listing.version;
  {
    const std::lock_guard lock(mutex_);
    objects_.clear();
    for (const Object& object : listing.items) objects_[NameOf(*object)] = object;
    listed_ = true;
  }
  on_change_();
  return OkStatus();
}

void Informer::Record(WatchEventType change, Object object) {
  {
    const std::lock_guard lock(mutex_);
    const std::string name = NameOf(*object);
    if (change == WatchEventType::kDeleted) {
      objects_.erase(name);
    } else {
      objects_[name] = std::move(object);
    }
  }
  on_change_();
}

}  // namespace rekindle::kube
