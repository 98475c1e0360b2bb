#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/cache_options.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/files/file_store.h"
#include "agent/cache/files/io_thread_pool.h"
#include "core/base/status.h"

namespace rekindle {

// Runs a plan's disk jobs on the NVMe folders, with a thread for each job that may run at once.
// Only one thread may call it.
class DiskExecutor {
 public:
  // Receives the files that a listing or a probe found. It returns false to stop a listing.
  using Found = std::function<bool(std::vector<StoredFile>)>;

  // Touches no file.
  DiskExecutor(const CacheOptions& options, const CacheLimits& limits);

  // `slot` is the host memory that the job reads or fills. The callbacks run on a disk's thread,
  // possibly after this has been destroyed.
  void Start(DiskJob job, std::span<std::byte> slot, Found found, std::function<void(Status)> done);

  // Waits up to `grace` for the running jobs. Returns false if it left any running.
  bool Stop(absl::Duration grace) { return pool_.Stop(grace); }

 private:
  std::vector<std::shared_ptr<FileStore>> stores_;  // Indexed by DiskJob::disk.
  IoThreadPool pool_;
};

}  // namespace rekindle
