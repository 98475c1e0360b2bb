#include "agent/cache/shared/shared_job_runner.h"

#include "agent/cache/files/file_store.h"
#include "agent/cache/shared/checkpoint_search.h"

namespace rekindle {
namespace {

template <typename Result>
Result WithStatus(const Status& status, Result result = {}) {
  if (status.ok()) return result;
  result.fault = absl::IsDeadlineExceeded(status) ? CacheFault::kTimeout : FaultOf(status);
  result.cause = Message(status);
  return result;
}

}  // namespace

RemoteResult RemoteResultOf(const Status& status) { return WithStatus<RemoteResult>(status); }

SharedJobRunner::SharedJobRunner(VolumeFiles& files, const CacheLimits& limits,
                                 absl::Duration lease_time)
    : files_(files),
      limits_(limits),
      store_(files, limits.max_age),
      gc_(files, {limits.shared_quota_bytes, limits.file_bytes, lease_time}) {}

RemoteResult SharedJobRunner::Run(const RemoteJob& job, std::span<std::byte> slot) {
  if (job.kind == RemoteJob::Kind::kRead) return RemoteResultOf(files_.Read(job.keys[0], slot));
  const absl::Time cutoff = files_.Now() - limits_.max_age;
  if (job.kind == RemoteJob::Kind::kSearch) {
    // A search that ran into its timeout would make the agent back off from a working volume.
    const absl::Time stop_at = files_.Now() + limits_.probe_timeout / 2;
    const StatusOr<std::vector<GroupBlock>> found = SearchCheckpoint(
        limits_, job.keys, job.held, [&](const BlockKey& key) { return store_.Holds(key, cutoff); },
        [&] { return files_.Now() >= stop_at; });
    return WithStatus(found.status(),
                      RemoteResult{.found = found.value_or(std::vector<GroupBlock>())});
  }
  const StatusOr<int> held = store_.HeldRun(job.keys, cutoff);
  return WithStatus(held.status(), RemoteResult{.held = held.value_or(0)});
}

SharedResult SharedJobRunner::Run(const SharedJob& job, std::span<const std::byte> slot) {
  if (job.kind == SharedJob::Kind::kGcRound) {
    const Status status = gc_.Round(job.writer);
    return WithStatus(status, SharedResult{.gc = gc_.status()});
  }
  if (job.kind == SharedJob::Kind::kWrite) {
    const StatusOr<bool> written = store_.Write(job.files[0].key, slot, job.files[0].used);
    return WithStatus(written.status(), SharedResult{.written = written.value_or(false)});
  }
  SharedResult result;
  for (const StoredFile& file : job.files) {
    const StatusOr<bool> there = store_.MarkUsed(file.key, file.used);
    if (!there.ok()) return WithStatus<SharedResult>(there.status());
    if (!*there) result.lacking.push_back(file);
  }
  return result;
}

}  // namespace rekindle
