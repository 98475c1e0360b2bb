#pragma once

#include <cstdint>
#include <span>

#include "controller/directory/block_directory.h"
#include "core/tier.h"

namespace rekindle {

// Estimates how much of one prompt's prefix a node could get from elsewhere. There are two sources.
// One is the shared volume, which is assumed to have every block that is held by an agent that uses
// the volume. The other is the peer that has the longest prefix. The class is immutable.
class RemotePrefix {
 public:
  // `links` has one entry for each agent. `chance` spreads the reads over peers that are equally
  // good.
  RemotePrefix(const BlockDirectory::Match& match, std::span<const PerTier<Link>> links,
               int64_t block_bytes, uint64_t chance);

  struct Supply {
    int shared_blocks = 0;
    int peer_blocks = 0;
    // The agent's links, with the peer link's rate lowered if the peer's disks are the bottleneck.
    PerTier<Link> links;
  };
  // Returns what `agent`, whose links are `links`, could get beyond the first `blocks` blocks.
  Supply SupplyAfter(int blocks, int agent, const PerTier<Link>& links) const;

  int peer() const { return peer_; }
  int peer_blocks() const { return peer_blocks_; }

 private:
  int64_t block_bytes_;
  int shared_blocks_ = 0;
  int peer_ = -1;
  int peer_blocks_ = 0;
  int peer_nvme_blocks_ = 0;
  Link peer_nvme_;
};

}  // namespace rekindle
