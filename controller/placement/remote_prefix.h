#pragma once

#include <cstdint>
#include <span>

#include "controller/directory/block_directory.h"
#include "core/report.h"
#include "core/tier.h"

namespace rekindle {

// Estimates how far one prompt's resume point could be moved on by what a node can get from
// elsewhere. There are two sources. One is the shared volume, which is assumed to have whatever is
// held by the agents that use the volume. The other is the peer that has the latest resume point.
// The class is immutable.
class RemotePrefix {
 public:
  // `links` has one entry for each agent. `engine` is any that runs the model, and gives its sizes.
  // `chance` spreads the reads over peers that are equally good.
  RemotePrefix(const BlockDirectory::Match& match, std::span<const PerTier<Link>> links,
               const EngineLoad& engine, uint64_t chance);

  // The peer moves the point on first, and then the shared volume does.
  struct Supply {
    int shared_blocks = 0;
    int peer_blocks = 0;
    // The agent's links, with the peer link's rate lowered if the peer's disks are the bottleneck.
    PerTier<Link> links;
  };
  // Returns what `agent`, whose links are `links`, could get beyond its own resume point.
  Supply SupplyAfter(int point, int agent, const PerTier<Link>& links) const;

  int peer() const { return peer_; }
  int peer_point() const { return peer_stored_.point; }

 private:
  int64_t Bytes(int blocks, int64_t checkpoint_pages) const {
    return (int64_t{blocks} * full_pages_ + checkpoint_pages) * page_bytes_;
  }

  int full_pages_;
  int64_t page_bytes_;
  int shared_point_ = 0;
  int peer_ = -1;
  BlockDirectory::Match::Stored peer_stored_;
  int64_t peer_checkpoint_pages_ = 0;
  Link peer_nvme_;
};

}  // namespace rekindle
