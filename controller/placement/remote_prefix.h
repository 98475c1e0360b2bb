#pragma once

#include <cstdint>
#include <span>

#include "controller/directory/block_directory.h"
#include "core/tier.h"

namespace rekindle {

// What a node could get of one prompt from outside: from the shared volume, taken to hold all that
// its users hold, and from the peer that has the most.
class RemotePrefix {
 public:
  // `links` are by agent. `chance` spreads the reads over peers that are equally good.
  RemotePrefix(const BlockDirectory::Match& match, std::span<const PerTier<Link>> links,
               int64_t block_bytes, uint64_t chance);

  struct Supply {
    int shared_blocks = 0;
    int peer_blocks = 0;
    PerTier<Link> links;  // The peer link is as slow as that peer's disks make it.
  };
  // What `agent`, with these links, would get beyond the first `blocks`.
  Supply Beyond(int blocks, int agent, const PerTier<Link>& links) const;

  int peer() const { return peer_; }
  int peer_blocks() const { return peer_blocks_; }

 private:
  double block_bytes_;
  int shared_blocks_ = 0;
  int peer_ = -1;
  int peer_blocks_ = 0;
  int peer_nvme_blocks_ = 0;
  Link peer_nvme_;
};

}  // namespace rekindle
