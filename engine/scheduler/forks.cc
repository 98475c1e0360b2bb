#include "engine/scheduler/forks.h"

#include <algorithm>
#include <vector>

namespace rekindle {
namespace {

// Returns the latest point of `running` at which `waiting` could resume.
int ForkPoint(const Sequence& waiting, const Sequence& running) {
  const CachedPrefix& prefix = waiting.kv.prefix();
  return std::min(prefix.SharedBlocks(running.kv.prefix()), prefix.last_point());
}

}  // namespace

void AddForksFor(const Sequence& arrived, const RunningSet& running) {
  if (arrived.kv.prefix().shape().is_plain()) return;
  for (Sequence* sequence : running.sequences()) {
    if (!sequence->kv.decoding()) sequence->kv.AddFork(ForkPoint(arrived, *sequence));
  }
}

void AddForksTo(Sequence& admitted, const absl::node_hash_map<RequestId, Sequence>& all) {
  const CachedPrefix& prefix = admitted.kv.prefix();
  if (prefix.shape().is_plain()) return;
  if (!admitted.output().empty()) {
    admitted.kv.AddFork((admitted.usage.prompt_tokens - 1) / prefix.block_tokens());
  }
  std::vector<int> points;
  for (const auto& [id, sequence] : all) {
    const int point = sequence.kv.is_open() ? 0 : ForkPoint(sequence, admitted);
    if (point > 0) points.push_back(point);
  }
  // Only a few forks are accepted, and the earliest ones serve the most requests.
  std::ranges::sort(points);
  for (const int point : points) admitted.kv.AddFork(point);
}

}  // namespace rekindle
