// The jobs that SharedWriter asks its driver to run on the shared volume, and their results.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"

namespace rekindle {

// The most surveys (see SharedJob) that run at once.
inline constexpr int kMaxSharedSurveys = 4;

// What a round of garbage collection is told about this agent.
struct WriterState {
  int64_t written_bytes = 0;  // Since the agent started.
  bool out_of_room = false;   // The volume refused the last write as full.
  bool stopping = false;      // The agent is saving its blocks before it stops.
  bool leaving = false;       // This is the agent's last round.
};

struct SharedJob {
  enum class Kind : uint8_t {
    kSurvey,   // Mark those of `files` that exist as used, and report the others.
    kWrite,    // Write the one file in `files` from `slot`, unless it exists by now.
    kGcRound,  // Run one round of SharedVolumeGc, and pass it `writer`.
  };

  JobId id = 0;
  Kind kind = Kind::kSurvey;
  int slot = -1;
  std::vector<StoredFile> files{};
  WriterState writer{};
};

// What a round of garbage collection found out. shared_quota.h defines the terms.
struct GcStatus {
  bool reachable = true;
  bool busy = false;          // The next round should come soon.
  int64_t cleared_bytes = 0;  // How much of this agent's tally has been cleared.
  int writers = 0;            // How many agents have written lately.
  absl::Duration turnover{};  // See GcLease.
  // The size of all the volume's files, which only the lease's holder knows.
  std::optional<int64_t> volume_bytes{};
};

struct SharedResult {
  std::optional<CacheFault> fault{};
  std::string cause{};                // Describes the fault, for the log.
  std::vector<StoredFile> lacking{};  // The files that a survey did not find.
  bool written = false;               // A write created its file.
  GcStatus gc{};
};

struct SharedPlan {
  std::vector<SharedJob> jobs;  // The driver starts these now.
  std::vector<RemoteError> errors;
  absl::Time wake_at = absl::InfiniteFuture();
};

// Counts the blocks that an agent has saved to the volume since it was told to stop.
struct SaveReport {
  int64_t held = 0;  // All the blocks that the node held, whether they were saved or not.
  int64_t written = 0;
  int64_t there_already = 0;
  std::string obstacle{};  // Why some blocks were not saved, if that is known.

  int64_t unsaved() const { return held - written - there_already; }
};

}  // namespace rekindle
