#pragma once

#include <cstddef>
#include <span>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/shared/shared_plan.h"
#include "agent/cache/shared/shared_store.h"
#include "agent/cache/shared/shared_volume_gc.h"
#include "agent/cache/shared/volume_files.h"

namespace rekindle {

// Carries out the jobs that a CacheCore plans for the shared volume. An agent runs it on worker
// threads over a MountedVolume, and the simulator runs it over a table of files.
//
// Calls block. Any number may run at once, but only one of them may be a round of garbage
// collection. SharedWriter never plans two of those at once.
class SharedJobRunner {
 public:
  // Touches no file. `files` outlives this.
  SharedJobRunner(VolumeFiles& files, const CacheLimits& limits, absl::Duration lease_time);

  // `slot` is the memory of the block that the job reads or writes. A RemoteJob must not be a pull
  // from a peer.
  RemoteResult Run(const RemoteJob& job, std::span<std::byte> slot);
  SharedResult Run(const SharedJob& job, std::span<const std::byte> slot);

 private:
  VolumeFiles& files_;
  const CacheLimits limits_;
  SharedStore store_;
  SharedVolumeGc gc_;
};

// Returns the result of a read from the shared volume or from a peer that ended with `status`.
RemoteResult RemoteResultOf(const Status& status);

}  // namespace rekindle
