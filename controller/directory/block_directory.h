#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "controller/directory/holder_rows.h"
#include "controller/directory/holder_table.h"
#include "core/block_key.h"
#include "core/cache_shape.h"
#include "core/report.h"
#include "core/tier.h"

namespace rekindle {

struct EngineAddress {
  int agent = 0;
  int engine = 0;

  friend auto operator<=>(const EngineAddress&, const EngineAddress&) = default;
};

// Records which blocks each agent and engine holds, according to their reports. It keeps only some
// of each key's bits, so on rare occasions a lookup is wrong. That can slow a request down, but
// cannot change its answer. Not thread-safe.
class BlockDirectory {
 public:
  class Match;

  void Apply(int agent, const AgentReport& report);
  // Forgets all of the agent's blocks at once. Their memory is freed bit by bit, over later
  // reports.
  void Forget(int agent);

  // Looks up each page of the prompt that has these block keys at most once, however many engines
  // there are.
  Match Find(std::span<const BlockKey> keys, const CacheShape& shape = {},
             int block_tokens = kBlockTokens) const;

  // Returns the number of entries, each of which records one block in one tier of an agent or
  // engine.
  int64_t entries() const { return table_.pairs(); }
  int64_t bytes() const { return table_.bytes(); }

 private:
  struct Holders {
    int host = kNoHolder;
    int nvme = kNoHolder;
    std::vector<int> devices;
  };

  HolderTable table_;
  std::vector<Holders> agents_;
};

// Says who holds which blocks of one prompt. It is valid until the directory changes. A run is the
// full group's blocks from the start of the prompt up to the first that is missing. For a plain
// model, the end of a run is a resume point.
class BlockDirectory::Match {
 public:
  // Returns the run that is on the engine's device and node, up to `most` blocks, with each block
  // counted in its nearest tier. It is empty for a model without a full group.
  PerTier<int> HeldBlocks(EngineAddress address, int most = kAll) const;
  // Returns the latest resume point that the engine's tiers up to `farthest` allow between them.
  int ResumePoint(EngineAddress address, Tier farthest) const;
  // Counts each page of the checkpoint at `point` in the nearest of the engine's tiers that has it,
  // or else in `otherwise`.
  PerTier<int> CheckpointPages(EngineAddress address, int point, Tier otherwise) const;

  // What an agent could give a peer from its host and NVMe tiers.
  struct Stored {
    int point = 0;  // The latest resume point.
    // Of what that point needs, these are not in host memory.
    int nvme_blocks = 0;
    int nvme_checkpoint_pages = 0;
  };
  Stored StoredBy(int agent) const;

  // Returns the latest resume point that these agents are likely to have stored between them, going
  // by what any of their tiers holds.
  int StoredByAny(std::span<const int> agents) const;

 private:
  friend class BlockDirectory;

  static constexpr int kAll = std::numeric_limits<int>::max();
  // The holders that stand for a device, a host tier and an NVMe tier, in that order.
  using NodeTiers = std::array<int, 3>;

  Match(const BlockDirectory& directory, std::span<const BlockKey> keys, const CacheShape& shape,
        int block_tokens);
  NodeTiers TiersOf(EngineAddress address) const;
  PerTier<int> Run(const NodeTiers& tiers, int most) const;
  int RunOfAny(std::span<const int> holders) const;
  // `window_holders` are those of `holders` whose window blocks count.
  int PointOf(std::span<const int> holders, std::span<const int> window_holders) const;
  PerTier<int> CheckpointIn(const NodeTiers& tiers, int point, Tier otherwise) const;

  const std::vector<Holders>& agents_;
  CacheShape shape_;
  int block_tokens_;
  // A group that the model lacks has no rows.
  HolderRows full_;
  HolderRows window_;
  HolderRows state_;
};

}  // namespace rekindle
