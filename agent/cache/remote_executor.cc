#include "agent/cache/remote_executor.h"

#include <utility>

#include "agent/cache/files/file_store.h"
#include "agent/cache/shared/shared_store.h"
#include "agent/cache/shared/shared_volume_gc.h"
#include "agent/cache/tiers/remote_read_queue.h"
#include "core/base/clock.h"

namespace rekindle {
namespace {

BlockNamespace SpaceOf(const CacheOptions& options) {
  return {options.model_digest, options.kv_format, options.block_bytes};
}

template <typename Result>
Result WithStatus(const Status& status, Result result = {}) {
  if (status.ok()) return result;
  result.fault = absl::IsDeadlineExceeded(status) ? CacheFault::kTimeout : FaultOf(status);
  result.cause = Message(status);
  return result;
}

}  // namespace

struct RemoteExecutor::Volume {
  Volume(const CacheOptions& options, const CacheLimits& limits, absl::Duration offset)
      : clock_offset(offset),
        max_age(limits.max_age),
        store(options.shared_dir, SpaceOf(options), max_age),
        keeper(store,
               {limits.shared_quota_bytes, limits.file_bytes, max_age, options.pool,
                options.lease_time},
               [this] { return Now(); }) {}

  absl::Time Now() const { return MonotonicNow() + clock_offset; }

  RemoteResult Run(const RemoteJob& job, std::span<std::byte> slot) const {
    if (job.kind == RemoteJob::Kind::kRead) {
      return WithStatus<RemoteResult>(store.Read(job.keys.front(), slot));
    }
    const StatusOr<int> held = store.HeldRun(job.keys, Now() - max_age);
    return WithStatus(held.status(), RemoteResult{.held = held.value_or(0)});
  }

  SharedResult Run(const SharedJob& job, std::span<std::byte> slot) {
    if (job.kind == SharedJob::Kind::kUpkeep) {
      const Status status = keeper.Round(job.writer);
      return WithStatus(status, SharedResult{.news = keeper.news()});
    }
    if (job.kind == SharedJob::Kind::kWrite) {
      const StatusOr<bool> written = store.Write(job.files[0].key, slot, job.files[0].used);
      return WithStatus(written.status(), SharedResult{.written = written.value_or(false)});
    }
    SharedResult result;
    for (const StoredFile& file : job.files) {
      const StatusOr<bool> there = store.MarkUsed(file.key, file.used);
      if (!there.ok()) return WithStatus<SharedResult>(there.status());
      if (!*there) result.lacking.push_back(file);
    }
    return result;
  }

  const absl::Duration clock_offset;
  const absl::Duration max_age;
  SharedStore store;
  SharedVolumeGc keeper;
};

// There is a thread for each job that the ledgers may have running: probes, surveys, reads, writes
// and upkeep.
RemoteExecutor::RemoteExecutor(const CacheOptions& options, const CacheLimits& limits,
                               absl::Duration clock_offset)
    : pool_(kMaxSharedProbes + kMaxSharedSurveys + 2 * limits.remote_slots() + 1),
      peers_(SpaceOf(options), options.cluster_token, limits.remote_timeout) {
  if (limits.shared_quota_bytes > 0)
    volume_ = std::make_shared<Volume>(options, limits, clock_offset);
}

void RemoteExecutor::Start(RemoteJob job, std::span<std::byte> slot,
                           std::function<void(RemoteResult)> done) {
  if (job.kind == RemoteJob::Kind::kPull) {
    peers_.Pull(job.peer, job.keys.front(), slot, [done = std::move(done)](const Status& status) {
      done(WithStatus<RemoteResult>(status));
    });
    return;
  }
  pool_.Run([volume = volume_, job = std::move(job), slot, done = std::move(done)] {
    done(volume->Run(job, slot));
  });
}

void RemoteExecutor::Start(SharedJob job, std::span<std::byte> slot,
                           std::function<void(SharedResult)> done) {
  pool_.Run([volume = volume_, job = std::move(job), slot, done = std::move(done)] {
    done(volume->Run(job, slot));
  });
}

bool RemoteExecutor::Stop(absl::Duration grace) {
  peers_.Stop();
  return pool_.Stop(grace);
}

}  // namespace rekindle
