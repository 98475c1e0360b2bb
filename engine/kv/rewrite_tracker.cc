#include "engine/kv/rewrite_tracker.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rekindle {
namespace {

// A change that begins further from a prompt's end is an edit, which says nothing of the next turn.
constexpr int kTailTokens = 2048;
// This holds the tails of at least 1,500 prompts.
constexpr size_t kGenerationBlocks = 50'000;
// One rewrite may be a second conversation with the same system prompt, so it takes two to be sure.
constexpr int kSureEvidence = 2;
constexpr int kMostEvidence = 4;
// A checkpoint that is one block too early costs a block, and one that is too late costs the whole
// turn. So a rewrite counts as somewhat longer than it was, and is forgotten slowly.
constexpr float kSafetyFactor = 1.25F;
constexpr float kDecayPerTurn = 0.97F;

}  // namespace

std::optional<RewriteTracker::TailBlock> RewriteTracker::Find(const BlockKey& key) const {
  for (const auto* generation : {&newer_, &older_}) {
    const auto found = generation->find(key.Short());
    if (found != generation->end()) return found->second;
  }
  return std::nullopt;
}

RewriteForecast RewriteTracker::Observe(const CachedPrefix& prompt) {
  RewriteForecast forecast = {prompt.tokens()};
  // A model with no full group stores every block, and a plain one can resume after any.
  if (prompt.shape().is_plain() || prompt.shape().full_pages == 0) return forecast;
  const std::vector<BlockKey>& keys = prompt.keys();
  const int end = prompt.stable_point();
  int shared = end;
  while (shared > 0 && !Find(keys[shared - 1])) --shared;

  Habit habit;
  bool parts_first = false;
  if (shared > 0) {
    TailBlock last = *Find(keys[shared - 1]);
    habit = last.habit;
    const bool parts = shared < end && last.blocks_after > 0;
    if (last.is_fork && habit.evidence < kSureEvidence) {
      habit = {};
    } else if (shared < end) {
      parts_first = parts && !last.is_fork;
      const int change = parts_first ? 1 : (parts ? 0 : -1);
      habit.evidence = static_cast<int8_t>(std::clamp(habit.evidence + change, 0, kMostEvidence));
      habit.blocks = std::max(kDecayPerTurn * habit.blocks,
                              kSafetyFactor * static_cast<float>(last.blocks_after));
    }
    last.is_fork = last.is_fork || parts;
    newer_[keys[shared - 1].Short()] = last;
  }

  if (newer_.size() >= kGenerationBlocks) older_ = std::exchange(newer_, {});
  for (int i = std::max(0, end - BlocksFor(kTailTokens, prompt.block_tokens())); i < end; ++i) {
    const bool is_fork = Find(keys[i]).value_or(TailBlock()).is_fork;
    newer_[keys[i].Short()] = {habit, static_cast<int16_t>(end - 1 - i), is_fork};
  }

  if (habit.evidence == 0) return forecast;
  // What has outlasted one rewrite is expected to outlast the next.
  forecast.kept_point =
      std::max(end - static_cast<int>(std::ceil(habit.blocks)), shared < end ? shared : 0);
  forecast.is_sure = habit.evidence >= kSureEvidence;
  if (forecast.is_sure && parts_first) forecast.own_fork = shared;
  return forecast;
}

}  // namespace rekindle
