// Models the hardware of the shared volume: a table of files, and each node's link to it. What is
// written there and what is evicted is decided by the agent's own code, in agent/cache/shared.
#pragma once

#include <array>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "agent/cache/shared/shared_quota.h"
#include "agent/cache/shared/volume_files.h"
#include "tools/simulate/simulation_context.h"

namespace rekindle {

// The files that all nodes see. It holds one model's blocks, and has no limit of its own.
// Not thread-safe.
struct SimulatedVolume {
  struct File {
    absl::Time used;
    absl::Time wanted_until;
    Nanos complete_at = 0;  // Until then it is being written, and cannot be opened.
  };
  using Shard = absl::flat_hash_map<BlockKey, File>;

  Shard& ShardOf(const BlockKey& key) { return shards[key.bytes[0]]; }
  // Returns null unless the file is there and complete at `time`.
  File* Find(const BlockKey& key, Nanos time) {
    Shard& shard = ShardOf(key);
    const auto found = shard.find(key);
    return found != shard.end() && found->second.complete_at <= time ? &found->second : nullptr;
  }

  std::array<Shard, GcPlanner::kShards> shards;
  std::map<std::string, std::string> notes;
};

// One node's access to a SimulatedVolume. Reads and writes of blocks queue for the node's link, and
// every operation on a file also takes the profile's `shared-latency`.
//
// The agent's jobs make blocking calls, while the simulator has a single thread. So a job runs to
// its end at once, on a clock of its own that each call advances. The caller then delivers the
// job's result at the time that this clock has reached. Not thread-safe.
class SimulatedMount final : public VolumeFiles {
 public:
  // `node` is unique in the cluster. `file_bytes` is the size of a block's file.
  SimulatedMount(SimulationContext& context, SimulatedVolume& volume, int node, int64_t file_bytes);

  // Sets the job's clock to the present. Call it before each job.
  void BeginJob() { job_time_ = context_.clock.now(); }
  Nanos job_time() const { return job_time_; }
  void SlowDown(int factor) { block_time_ *= factor; }

  absl::Time Now() const override { return absl::FromUnixNanos(job_time_); }
  absl::Time VolumeTime(absl::Time agent_time) const override { return agent_time; }
  StatusOr<std::optional<FileUse>> Stat(const BlockKey& key) override { return Open(key); }
  void SetTimes(const BlockKey& key, absl::Time used, absl::Time wanted_until) override;
  Status Read(const BlockKey& key, std::span<std::byte> block) override;
  Status Create(const BlockKey& key, std::span<const std::byte> block, absl::Time used,
                absl::Time wanted_until) override;

  // A simulated deployment has no age limit, and its volume always has the space for its quota.
  const std::string& agent_name() const override { return agent_name_; }
  Status Prepare() override;
  bool IsReachable() override { return true; }
  std::optional<FreeSpace> MeasureFreeSpace() override { return std::nullopt; }
  StatusOr<AgeLimits> ReadAgeLimits() override { return AgeLimits(); }

  std::vector<std::string> ListNotes(Status& status) override;
  StatusOr<std::string> ReadNote(const std::string& name) override;
  Status WriteNote(const std::string& name, std::string_view text) override;
  void RemoveNote(const std::string& name) override;

  Status BeginWalk() override;
  bool WalkStep(int shard, absl::FunctionRef<void(const WalkedFile&)> found,
                Status& status) override;
  const std::string& SpaceName(int /*space*/) const override { return space_name_; }
  std::optional<FileUse> StatAgain(const StoredFile& file) override { return Open(file.key); }
  Status Remove(const StoredFile& file) override;

 private:
  std::optional<FileUse> Open(const BlockKey& key);
  // Moves one block over the link, in either direction.
  Status Transfer();

  SimulationContext& context_;
  SimulatedVolume& volume_;
  const std::string agent_name_;
  const std::string space_name_ = "simulated";
  const int64_t file_bytes_;
  const Nanos latency_ = ToNanos(context_.hardware.shared_latency);
  Nanos block_time_ = context_.BlockTime(context_.hardware.shared_rate);
  FifoResource link_;
  Nanos job_time_ = 0;

  int listed_shard_ = -1;
  std::vector<BlockKey> listed_;  // The keys of that shard that the walk has yet to visit.
};

}  // namespace rekindle
