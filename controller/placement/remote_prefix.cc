#include "controller/placement/remote_prefix.h"

#include <algorithm>
#include <vector>

namespace rekindle {

RemotePrefix::RemotePrefix(const BlockDirectory::Match& match, std::span<const PerTier<Link>> links,
                           int64_t block_bytes, uint64_t chance)
    : block_bytes_(block_bytes) {
  std::vector<int> sharers;
  double least_s = 0;
  for (size_t turn = 0; turn < links.size(); ++turn) {
    const int agent = static_cast<int>((chance / 2 + turn) % links.size());
    if (links[agent][Tier::kShared].usable) sharers.push_back(agent);
    const PerTier<int> stored = match.StoredBlocks(agent);
    const int blocks = stored[Tier::kHost] + stored[Tier::kNvme];
    if (blocks < peer_blocks_) continue;
    const double disk_s =
        links[agent][Tier::kNvme].SecondsToDeliver(stored[Tier::kNvme] * block_bytes_);
    if (blocks == peer_blocks_ && disk_s >= least_s) continue;
    least_s = disk_s;
    peer_ = agent;
    peer_blocks_ = blocks;
    peer_nvme_blocks_ = stored[Tier::kNvme];
    peer_nvme_ = links[agent][Tier::kNvme];
  }
  shared_blocks_ = match.HeldByAny(sharers);
}

RemotePrefix::Supply RemotePrefix::SupplyAfter(int blocks, int agent,
                                               const PerTier<Link>& links) const {
  Supply supply{.links = links};
  const int shared_end = links[Tier::kShared].usable ? shared_blocks_ : 0;
  if (links[Tier::kPeer].usable && peer_blocks_ > blocks && peer_ != agent) {
    const int missing = peer_blocks_ - blocks;
    const int64_t bytes = missing * block_bytes_;
    const double disk_s =
        peer_nvme_.SecondsToDeliver(std::min(missing, peer_nvme_blocks_) * block_bytes_);
    const double network_s = links[Tier::kPeer].SecondsToDeliver(bytes);
    if (shared_end < peer_blocks_ ||
        std::max(disk_s, network_s) <= links[Tier::kShared].SecondsToDeliver(bytes)) {
      if (disk_s > network_s) supply.links[Tier::kPeer].bytes_per_s *= network_s / disk_s;
      supply.peer_blocks = missing;
    }
  }
  supply.shared_blocks = std::max(0, shared_end - blocks - supply.peer_blocks);
  return supply;
}

}  // namespace rekindle
