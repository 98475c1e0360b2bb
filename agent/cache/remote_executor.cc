#include "agent/cache/remote_executor.h"

#include <utility>

#include "agent/cache/shared/mounted_volume.h"
#include "agent/cache/shared/shared_job_runner.h"
#include "agent/cache/tiers/remote_read_queue.h"
#include "core/base/clock.h"

namespace rekindle {

// Running jobs share this, because a job on a hung volume may outlive the executor.
struct RemoteExecutor::Volume {
  Volume(const CacheOptions& options, const CacheLimits& limits, absl::Duration clock_offset)
      : files(options.shared_dir, NamespaceOf(options),
              {limits.max_age, options.pool, options.lease_time},
              [clock_offset] { return MonotonicNow() + clock_offset; }),
        jobs(files, limits, options.lease_time) {}

  MountedVolume files;
  SharedJobRunner jobs;
};

// The pool has a thread for each job that may run at once: the probes, surveys, reads and writes,
// and one round of garbage collection.
RemoteExecutor::RemoteExecutor(const CacheOptions& options, const CacheLimits& limits,
                               absl::Duration clock_offset)
    : pool_(kMaxSharedProbes + kMaxSharedSurveys + 2 * limits.remote_slots() + 1),
      peers_(NamespaceOf(options), options.cluster_token, limits.remote_timeout) {
  if (limits.shared_quota_bytes > 0) {
    volume_ = std::make_shared<Volume>(options, limits, clock_offset);
  }
}

void RemoteExecutor::Start(RemoteJob job, std::span<std::byte> slot,
                           std::function<void(RemoteResult)> done) {
  if (job.kind == RemoteJob::Kind::kPull) {
    peers_.Pull(job.peer, job.keys.front(), slot,
                [done = std::move(done)](const Status& status) { done(RemoteResultOf(status)); });
    return;
  }
  pool_.Run([volume = volume_, job = std::move(job), slot, done = std::move(done)] {
    done(volume->jobs.Run(job, slot));
  });
}

void RemoteExecutor::Start(SharedJob job, std::span<std::byte> slot,
                           std::function<void(SharedResult)> done) {
  pool_.Run([volume = volume_, job = std::move(job), slot, done = std::move(done)] {
    done(volume->jobs.Run(job, slot));
  });
}

bool RemoteExecutor::Stop(absl::Duration grace) {
  peers_.Stop();
  return pool_.Stop(grace);
}

}  // namespace rekindle
