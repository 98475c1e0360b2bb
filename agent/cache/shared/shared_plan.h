// What SharedWriter asks its driver to do, and what it is told.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"

namespace rekindle {

// The most surveys that run at once.
inline constexpr int kMaxSharedSurveys = 4;

// What a round of upkeep is told about this agent.
struct WriterState {
  int64_t written_bytes = 0;  // Since it started.
  bool out_of_room = false;   // The volume refused its last write as full.
  bool stopping = false;
  bool leaving = false;  // This is its last round.
};

struct SharedJob {
  enum class Kind : uint8_t {
    kSurvey,  // Mark those of `files` that exist as used, and report the others.
    kWrite,   // Its one file from `slot`, unless it exists by now.
    kUpkeep,  // One round of SharedVolumeGc.
  };

  JobId id = 0;
  Kind kind = Kind::kSurvey;
  int slot = -1;
  std::vector<StoredFile> files{};
  WriterState writer{};  // For upkeep.
};

// What a round of upkeep learned.
struct GcStatus {
  bool reachable = true;
  bool busy = false;          // Another round is wanted soon.
  int64_t cleared_bytes = 0;  // Of this agent's writes, those that the quota has made room for.
  int writers = 0;
  absl::Duration turnover{};              // As in the lease.
  std::optional<int64_t> volume_bytes{};  // Known to the lease's holder only.
};

struct SharedResult {
  std::optional<CacheFault> fault{};
  std::string cause{};
  std::vector<StoredFile> lacking{};  // Of a survey.
  bool written = false;               // Of a write.
  GcStatus news{};
};

struct SharedPlan {
  std::vector<SharedJob> jobs;  // To start now.
  std::vector<RemoteError> errors;
  absl::Time wake_at = absl::InfiniteFuture();
};

// Counts blocks, since the stop began.
struct SaveReport {
  int64_t held = 0;  // By the node, whether they were saved or not.
  int64_t written = 0;
  int64_t there_already = 0;
  std::string obstacle{};  // Why not all, if that is known.

  int64_t unsaved() const { return held - written - there_already; }
};

}  // namespace rekindle
