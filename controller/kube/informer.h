#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "controller/kube/client.h"

namespace rekindle::kube {

// A copy of the selected objects, which a thread keeps current. While the API server is away it
// holds what it last saw. Thread-safe.
class Informer {
 public:
  // `on_change` runs on that thread, also after each list.
  Informer(const Client& client, ListOptions selection, std::function<void()> on_change);

  bool listed() const;                  // At least once.
  std::vector<Object> Objects() const;  // By name.
  Object Find(const std::string& name) const;

 private:
  void Run(const Client& client, const std::stop_token& stop);
  Status List(const Client& client, std::string& version);
  void Record(WatchEventType change, Object object);

  const ListOptions selection_;
  const std::function<void()> on_change_;
  mutable std::mutex mutex_;
  bool listed_ = false;
  std::map<std::string, Object> objects_;
  std::jthread thread_;
};

}  // namespace rekindle::kube
