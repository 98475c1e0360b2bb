#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/files/cache_folder.h"
#include "agent/cache/shared/age_limits.h"
#include "core/base/status.h"

namespace rekindle {

// One agent's access to the files of the shared volume. It decides nothing: SharedStore and
// SharedVolumeGc do, and reach the volume only through this. MountedVolume implements it with
// system calls, and the simulator with a table of files.
//
// The volume holds block files, in one namespace for each model, and a folder of notes. Notes are
// the small files through which agents coordinate garbage collection.
//
// Calls block. The times of files are by the volume's clock, which may differ from the agent's.
class VolumeFiles {
 public:
  struct WalkedFile {
    BlockKey key;
    int space = 0;  // The namespace's number, as in StoredFile.
    FileUse use;
    bool partial = false;  // An agent is still writing it.
  };

  // Each figure is empty if the file system does not limit it.
  struct FreeSpace {
    std::optional<double> bytes;
    std::optional<double> files;
  };

  virtual ~VolumeFiles() = default;

  // The calls from here to Create() are thread-safe. Keys are in this agent's own namespace.

  // Returns the agent's time, which never jumps.
  virtual absl::Time Now() const = 0;
  // Converts a time of the agent's to the volume's.
  virtual absl::Time VolumeTime(absl::Time agent_time) const = 0;
  // Returns nothing if the block is not there.
  virtual StatusOr<std::optional<FileUse>> Stat(const BlockKey& key) = 0;
  // A failure is ignored, because it can only change the order of eviction.
  virtual void SetTimes(const BlockKey& key, absl::Time used, absl::Time wanted_until) = 0;
  // Fails as FileStore::Read() does. A damaged file is removed, so that it gets written again.
  virtual Status Read(const BlockKey& key, std::span<std::byte> block) = 0;
  // Other agents see the file only once it is complete.
  virtual Status Create(const BlockKey& key, std::span<const std::byte> block, absl::Time used,
                        absl::Time wanted_until) = 0;

  // The remaining calls are for garbage collection, and one thread at a time makes them.

  // Returns a name in hexadecimal digits that no other agent has.
  virtual const std::string& agent_name() const = 0;
  // Begins a round of garbage collection: creates the folder of notes and publishes this agent's
  // age limit there. Fails with Unimplemented if the volume cannot rename or remove files.
  virtual Status Prepare() = 0;
  virtual bool IsReachable() = 0;
  // Returns nothing if the volume does not say.
  virtual std::optional<FreeSpace> MeasureFreeSpace() = 0;
  virtual StatusOr<AgeLimits> ReadAgeLimits() = 0;

  // Adds any error to `status`, and returns the names that it could read.
  virtual std::vector<std::string> ListNotes(Status& status) = 0;
  virtual StatusOr<std::string> ReadNote(const std::string& name) = 0;
  // A reader sees either the old text or the new.
  virtual Status WriteNote(const std::string& name, std::string_view text) = 0;
  virtual void RemoveNote(const std::string& name) = 0;

  // Starts a walk over the files of all namespaces. It goes shard by shard, where a file's shard
  // is the first byte of its key.
  virtual Status BeginWalk() = 0;
  // Does a small part of the walk of `shard`, and calls `found` at most once. Returns false if the
  // shard had nothing left. Adds any error to `status`.
  virtual bool WalkStep(int shard, absl::FunctionRef<void(const WalkedFile&)> found,
                        Status& status) = 0;
  // Returns the name of a namespace that a walk has numbered.
  virtual const std::string& SpaceName(int space) const = 0;
  // Reads a walked file's times again, past any cache. Returns nothing if it is gone.
  virtual std::optional<FileUse> StatAgain(const StoredFile& file) = 0;
  // Succeeds if the file is gone already.
  virtual Status Remove(const StoredFile& file) = 0;
};

}  // namespace rekindle
