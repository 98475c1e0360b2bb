#include "controller/placement/remote_prefix.h"

#include <algorithm>
#include <vector>

namespace rekindle {

RemotePrefix::RemotePrefix(const BlockDirectory::Match& match, std::span<const PerTier<Link>> links,
                           const EngineLoad& engine, uint64_t chance)
    : full_pages_(engine.shape.full_pages), page_bytes_(engine.block_bytes) {
  std::vector<int> sharers;
  double least_s = 0;
  for (size_t turn = 0; turn < links.size(); ++turn) {
    const int agent = static_cast<int>((chance / 2 + turn) % links.size());
    if (links[agent][Tier::kShared].usable) sharers.push_back(agent);
    const BlockDirectory::Match::Stored stored = match.StoredBy(agent);
    if (stored.point < peer_point()) continue;
    const double disk_s = links[agent][Tier::kNvme].SecondsToDeliver(
        Bytes(stored.nvme_blocks, stored.nvme_checkpoint_pages));
    if (stored.point == peer_point() && disk_s >= least_s) continue;
    least_s = disk_s;
    peer_ = agent;
    peer_stored_ = stored;
    peer_nvme_ = links[agent][Tier::kNvme];
  }
  for (const GroupBlock part : CheckpointAt(engine.shape, peer_point(), engine.block_tokens)) {
    peer_checkpoint_pages_ += engine.shape.pages(part.group);
  }
  shared_point_ = match.StoredByAny(sharers);
}

RemotePrefix::Supply RemotePrefix::SupplyAfter(int point, int agent,
                                               const PerTier<Link>& links) const {
  Supply supply{.links = links};
  const int shared_end = links[Tier::kShared].usable ? shared_point_ : 0;
  if (links[Tier::kPeer].usable && peer_point() > point && peer_ != agent) {
    const int missing = peer_point() - point;
    const int64_t bytes = Bytes(missing, peer_checkpoint_pages_);
    const double disk_s = peer_nvme_.SecondsToDeliver(
        Bytes(std::min(missing, peer_stored_.nvme_blocks), peer_stored_.nvme_checkpoint_pages));
    const double network_s = links[Tier::kPeer].SecondsToDeliver(bytes);
    if (shared_end < peer_point() ||
        std::max(disk_s, network_s) <= links[Tier::kShared].SecondsToDeliver(bytes)) {
      if (disk_s > network_s) supply.links[Tier::kPeer].bytes_per_s *= network_s / disk_s;
      supply.peer_blocks = missing;
    }
  }
  supply.shared_blocks = std::max(0, shared_end - point - supply.peer_blocks);
  return supply;
}

}  // namespace rekindle
