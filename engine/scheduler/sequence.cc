#include "engine/scheduler/sequence.h"

#include <algorithm>

#include "engine/sampling/make_sample_spec.h"

namespace rekindle {

// The token may be the one that the step in flight is drawing, unless the draw after it has to see
// it, or it will be the last.
bool Sequence::CanDecode() const {
  if (!decoding || !may_draw()) return false;
  return planned < size() || (size() + 1 < max_size && !NeedsHistory(request));
}

RequestDemand Sequence::DemandOn(const BlockPool& pool) const {
  RequestDemand demand = Size();
  for (size_t i = 0; i < keys.size(); ++i) {
    if (pool.Holds(keys[i])) {
      ++demand.held_blocks[Tier::kDevice];
    } else if (i < stored.tiers.size()) {
      ++demand.held_blocks[stored.tiers[i]];
    } else {
      break;
    }
  }
  return demand;
}

// A key names all the tokens before it too, so two chains that part never meet again.
int Sequence::SharedBlocks(const Sequence& other) const {
  const auto mine = std::span(keys).first(std::min(keys.size(), other.keys.size()));
  if (mine.empty() || mine[0] != other.keys[0]) return 0;
  const auto shared = [&](const BlockKey& key) { return key == other.keys[&key - mine.data()]; };
  return static_cast<int>(std::partition_point(mine.begin(), mine.end(), shared) - mine.begin());
}

void Sequence::BackPages(BlockPool& pool, int count) {
  for (; unbacked > 0; ++next_unbacked) {
    Page& page = pages[next_unbacked];
    if (page.block) continue;
    if (count-- <= 0) return;
    page.block = pool.Allocate();
    --unbacked;
  }
}

void Sequence::SkipFullPages() {
  while (planned < size() - 1) {
    const Page& page = pages[planned / kBlockTokens];
    if (page.state != Page::State::kFull) return;
    usage.cached_tokens[page.source] += AdvanceTo(std::min(planned + kBlockTokens, size() - 1));
  }
}

int Sequence::ComputableTokens(int limit) const {
  // It draws no token until it has all its pages, and its mask.
  const int end =
      unbacked > 0 || !may_draw() ? std::min(backed() * kBlockTokens, size() - 1) : size();
  const int wanted_end = std::min(end, planned + limit);
  if (wanted_end <= planned) return 0;
  int page = planned / kBlockTokens;
  // Only the last token of a wholly cached prompt is computed on a full page.
  if (pages[page].state == Page::State::kFull) return wanted_end - planned;
  while (page * kBlockTokens < wanted_end && pages[page].state == Page::State::kToCompute) ++page;
  return std::max(0, std::min(wanted_end, page * kBlockTokens) - planned);
}

void Sequence::MarkPlanned(int count) { usage.computed_tokens += AdvanceTo(planned + count); }

int Sequence::AdvanceTo(int end) {
  planned = end;
  const int first_met = std::max(0, std::min(end, usage.prompt_tokens) - accounted);
  accounted += first_met;
  return first_met;
}

void Sequence::ReleasePages() {
  while (!pages.empty()) pages.pop_back();
  planned = next_load = loads_left = unbacked = next_unbacked = 0;
  decoding = false;
}

}  // namespace rekindle
