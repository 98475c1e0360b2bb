#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "absl/time/time.h"
#include "agent/cache/cache_options.h"
#include "agent/cache/files/io_thread_pool.h"
#include "agent/cache/peers/peer_client.h"
#include "agent/cache/shared/shared_plan.h"

namespace rekindle {

// Runs the jobs that leave the node, on threads that no other tier uses. One thread calls it.
class RemoteExecutor {
 public:
  // The jobs' times are `clock_offset` ahead of MonotonicNow(). Touches no file.
  RemoteExecutor(const CacheOptions& options, const CacheLimits& limits,
                 absl::Duration clock_offset);

  // `slot` is the job's memory. `done` is called on any thread, and may outlive this.
  void Start(RemoteJob job, std::span<std::byte> slot, std::function<void(RemoteResult)> done);
  void Start(SharedJob job, std::span<std::byte> slot, std::function<void(SharedResult)> done);

  // As IoThreadPool's.
  bool Stop(absl::Duration grace);

 private:
  struct Volume;

  std::shared_ptr<Volume> volume_;  // Null if there is none.
  IoThreadPool pool_;
  PeerClient peers_;
};

}  // namespace rekindle
