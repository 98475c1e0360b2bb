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

// Runs the cache's jobs for the shared volume and for peers. It has threads of its own, so a volume
// that hangs does not hold up the local disks. Only one thread may call it.
class RemoteExecutor {
 public:
  // The times in jobs are `clock_offset` ahead of MonotonicNow(). Touches no file.
  RemoteExecutor(const CacheOptions& options, const CacheLimits& limits,
                 absl::Duration clock_offset);

  // `slot` is the memory of the job's block. `done` is called on any thread, possibly after this
  // object has been destroyed.
  void Start(RemoteJob job, std::span<std::byte> slot, std::function<void(RemoteResult)> done);
  void Start(SharedJob job, std::span<std::byte> slot, std::function<void(SharedResult)> done);

  // Returns false if a job is still running after `grace`. That job may yet write to its slot.
  bool Stop(absl::Duration grace);

 private:
  struct Volume;

  std::shared_ptr<Volume> volume_;  // It is null if there is no shared volume.
  IoThreadPool pool_;
  PeerClient peers_;
};

}  // namespace rekindle
