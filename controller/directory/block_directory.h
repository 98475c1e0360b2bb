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

// Which blocks each agent and engine holds, by their reports. It reads only BlockKey::Short() and
// keeps part of that: a wrong entry costs time only. Not thread-safe.
class BlockDirectory {
 public:
  class Match;

  void Apply(int agent, const AgentReport& report);
  // Takes effect at once. The memory comes back over the next reports.
  void Forget(int agent);

  // Looks up each key once, however many engines there are.
  Match Find(std::span<const BlockKey> keys) const;

  // An entry is one block in one tier.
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

// Who holds which blocks of one prompt. Valid until the directory changes. A run is the blocks from
// the start of the prompt up to the first that is lacking.
class BlockDirectory::Match {
 public:
  // The run on the engine's device and node, each block in its nearest tier.
  PerTier<int> HeldBlocks(EngineAddress address) const;
  // The run that the agent could give a peer: in its host and NVMe tiers.
  PerTier<int> StoredBlocks(int agent) const;
  // The length of the run that these agents have between them, in any tier.
  int HeldByAny(std::span<const int> agents) const;

 private:
  friend class BlockDirectory;

  Match(const BlockDirectory& directory, size_t blocks);
  void Mark(int holder, int begin, int end);
  const uint64_t* Row(int holder) const { return &rows_[(holder + 1) * words_]; }
  PerTier<int> Run(int device, const Holders& holders) const;

  const std::vector<Holders>& agents_;
  size_t words_;
  std::vector<uint64_t> rows_;  // A bit for each block: an empty row, and then each holder's.
};

}  // namespace rekindle
