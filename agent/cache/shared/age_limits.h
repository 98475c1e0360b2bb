// How pools with different values of `--cache-max-age` share one volume.
//
// Every agent keeps a note, which is an empty file, in the volume's `upkeep` folder. The note's
// name gives the agent's namespace, pool and age limit. The note outlasts the agent, so the agent
// that collects garbage knows each namespace's limits even while a pool has no agent.
//
// Pools that run the same model share a namespace, and so its files. A block file's modification
// time is its last use, and its access time says until when the pools that used it want it kept.
// The file expires then, but no sooner than the namespace's shortest limit allows and no later than
// its longest.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "core/base/status.h"

namespace rekindle {

// Returns the name of an agent's note. `space` is the name of a namespace's folder.
std::string AgeNoteName(std::string_view space, std::string_view pool, absl::Duration max_age);

// Removes the notes that give a shorter limit for the pool and namespace of `own_note`, so that a
// raised limit holds at once. An agent that still has such a limit writes its note again.
void RemoveShorterLimits(const std::filesystem::path& root, const std::string& own_note);

// The age limits that the notes gave when they were read. It is a plain value.
class AgeLimits {
 public:
  // Reads the notes under `root`, and counts `own_note` even if it could not be written. If a pool
  // has two notes for one namespace, and one was last renewed more than `patience` before the
  // other, the pool has changed its limit and this removes the older note. It also removes the old
  // notes of namespaces that are gone. `now` is the volume's time.
  static StatusOr<AgeLimits> Read(const std::filesystem::path& root, const std::string& own_note,
                                  absl::Duration patience, absl::Time now);

  // Returns when a file of `space` must go, given its modification and access times. A namespace
  // without a note gets at least the longest limit on the volume.
  absl::Time Expiry(const std::string& space, absl::Time used, absl::Time wanted_until) const;

  friend bool operator==(const AgeLimits&, const AgeLimits&) = default;

 private:
  std::map<std::string, std::set<absl::Duration>> limits_;  // By namespace.
};

}  // namespace rekindle
