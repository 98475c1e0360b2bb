#include "controller/placement/resume_sources.h"

#include <algorithm>

namespace rekindle {

void DescribeResume(const BlockDirectory::Match& match, int own_point,
                    const RemotePrefix::Supply& supply, Candidate& candidate) {
  RequestDemand& demand = candidate.demand;
  const int point = own_point + supply.peer_blocks + supply.shared_blocks;
  demand.near_point = own_point == 0 ? 0 : match.ResumePoint(candidate.address, Tier::kHost);
  demand.checkpoint_pages = match.CheckpointPages(
      candidate.address, point, supply.shared_blocks > 0 ? Tier::kShared : Tier::kPeer);
  demand.held_blocks = match.HeldBlocks(candidate.address, point);
  const int lacking = point - demand.resume_point();
  if (candidate.load->shape.full_pages > 0) {
    demand.held_blocks[Tier::kShared] = std::min(lacking, supply.shared_blocks);
    demand.held_blocks[Tier::kPeer] = std::max(0, lacking - supply.shared_blocks);
    return;
  }
  Tier farthest = Tier::kDevice;
  for (const Tier tier : kTiers) {
    if (demand.checkpoint_pages[tier] > 0) farthest = tier;
  }
  demand.held_blocks[farthest] += lacking;
}

}  // namespace rekindle
