#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "controller/kube/client.h"

namespace rekindle::kube {

// Keeps a local copy of the selected objects, by listing and watching them on a thread of its own.
// While the API server is unreachable, it holds what it last saw. Thread-safe.
class Informer {
 public:
  // `on_change` runs on the informer's thread, after each change and after each list.
  Informer(const Client& client, ListOptions selection, std::function<void()> on_change);

  bool listed() const;                  // Returns true once the first list has succeeded.
  std::vector<Object> Objects() const;  // Returns the objects in the order of their names.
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
