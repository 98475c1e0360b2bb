#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "controller/directory/holder_table.h"
#include "core/block_key.h"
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

  // Looks up each key once, however many engines there are.
  Match Find(std::span<const BlockKey> keys) const;

  // Returns the number of entries, each of which records one block in one tier of an agent or
  // engine.
  int64_t entries() const { return table_.pairs(); }
  int64_t bytes() const { return table_.bytes(); }

 private:
  static constexpr int kNoHolder = -1;
  struct Holders {
    int host = kNoHolder;
    int nvme = kNoHolder;
    std::vector<int> devices;
  };

  HolderTable table_;
  std::vector<Holders> agents_;
};

// Says who holds which blocks of one prompt. It is valid until the directory changes. A run is the
// blocks from the start of the prompt up to the first that is missing.
class BlockDirectory::Match {
 public:
  // Returns the run that is on the engine's device and node, with each block counted in its nearest
  // tier.
  PerTier<int> HeldBlocks(EngineAddress address) const;
  // Returns the run in the agent's host and NVMe tiers, which is what it could give a peer.
  PerTier<int> StoredBlocks(int agent) const;
  // Returns the length of the run that these agents hold between them, in any of their tiers.
  int HeldByAny(std::span<const int> agents) const;

 private:
  friend class BlockDirectory;

  Match(const BlockDirectory& directory, size_t blocks);
  void Mark(int holder, int begin, int end);
  const uint64_t* Row(int holder) const { return &rows_[(holder + 1) * words_]; }
  PerTier<int> Run(int device, const Holders& holders) const;

  const std::vector<Holders>& agents_;
  size_t words_;
  // Each row has a bit for each block. The first row is empty and stands for kNoHolder, and then
  // each holder has one.
  std::vector<uint64_t> rows_;
};

}  // namespace rekindle
