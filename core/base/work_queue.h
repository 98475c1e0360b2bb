#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <limits>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "core/base/event_loop.h"
#include "core/base/fair_share.h"

namespace rekindle {

// A thread pool with one bounded queue, in which tenants take turns. A task counts against the
// bounds until it has finished. The destructor waits for the running tasks and drops the rest.
// Thread-safe.
class WorkQueue {
 public:
  struct Options {
    std::string name;  // The name of the threads.
    int threads = 1;
    // The number of extra threads, which serve only tenants that have no task running. They keep
    // one tenant's long tasks from delaying another tenant's.
    int spare_threads = 0;
    int64_t max_tasks = std::numeric_limits<int64_t>::max() / 2;
    int64_t max_bytes = std::numeric_limits<int64_t>::max() / 2;
  };

  explicit WorkQueue(const Options& options);
  ~WorkQueue();

  // Returns false, and drops `task`, if the queue has no room for it.
  [[nodiscard]] bool TryPost(const std::string& tenant, size_t size_bytes, Task task);

 private:
  struct Entry {
    int64_t size_bytes = 0;
    Task task;
  };

  using Waiting = std::map<std::string, std::deque<Entry>>;

  void Run(bool is_spare);
  // Returns the tenant whose task may start now, or the end of `waiting_`.
  Waiting::iterator NextTenant();

  const size_t shared_threads_;
  std::mutex mutex_;
  std::condition_variable wake_;
  Waiting waiting_;                     // A tenant is listed only while it has tasks.
  std::multiset<std::string> running_;  // The tenant of each task that is running.
  size_t busy_shared_threads_ = 0;
  std::string last_served_;
  FairShare tasks_;
  FairShare bytes_;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace rekindle
