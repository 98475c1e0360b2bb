#pragma once

#include <memory>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "core/base/event_loop.h"

namespace rekindle {

// Runs blocking I/O that may never return, as on a hung disk. The CacheCore starts no more jobs
// than there are threads, so a task never waits behind a hung one. Only one thread may call it.
class IoThreadPool {
 public:
  // Threads are made as they are needed, up to `max_threads`.
  explicit IoThreadPool(int max_threads);
  IoThreadPool(const IoThreadPool&) = delete;
  IoThreadPool& operator=(const IoThreadPool&) = delete;
  ~IoThreadPool() { Stop(absl::ZeroDuration()); }

  // `task` must own what it uses, since it may outlive the pool.
  void Run(Task task);

  // Drops the tasks that have not begun and waits up to `grace` for the others. Returns false if it
  // left any running.
  bool Stop(absl::Duration grace);

 private:
  struct Shared;

  const int max_threads_;
  std::shared_ptr<Shared> shared_;
  std::vector<std::thread> threads_;
};

}  // namespace rekindle
