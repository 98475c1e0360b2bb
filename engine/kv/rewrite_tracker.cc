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
// A tenant's share of rewriting turns is a moving average over this many.
constexpr float kTenantTurns = 8;

}  // namespace

std::optional<RewriteTracker::TailBlock> RewriteTracker::Find(const BlockKey& key) const {
  for (const auto* generation : {&newer_, &older_}) {
    const auto found = generation->find(key.Short());
    if (found != generation->end()) return found->second;
  }
  return std::nullopt;
}

RewriteTracker::Habit RewriteTracker::Learn(const TailBlock& last, TenantHabit& tenant) {
  Habit habit = last.habit;
  const float rewritten = kSafetyFactor * static_cast<float>(last.blocks_after);
  habit.blocks = std::max(kDecayPerTurn * habit.blocks, rewritten);
  // Parting again at the same place shows nothing new.
  if (last.blocks_after > 0 && last.is_fork) return habit;
  const int evidence = habit.evidence + (last.blocks_after > 0 ? 1 : -1);
  habit.evidence = static_cast<int8_t>(std::clamp(evidence, 0, kMostEvidence));
  const bool is_sure = habit.evidence >= kSureEvidence;
  tenant.rewriting_share += ((is_sure ? 1.0F : 0.0F) - tenant.rewriting_share) / kTenantTurns;
  if (is_sure) tenant.blocks = std::max(kDecayPerTurn * tenant.blocks, rewritten);
  return habit;
}

void RewriteTracker::RememberTail(const CachedPrefix& prompt, Habit habit) {
  if (newer_.size() >= kGenerationBlocks) older_ = std::exchange(newer_, {});
  const int end = prompt.stable_point();
  for (int i = std::max(0, end - BlocksFor(kTailTokens, prompt.block_tokens())); i < end; ++i) {
    const BlockKey& key = prompt.keys()[i];
    const bool is_fork = Find(key).value_or(TailBlock()).is_fork;
    newer_[key.Short()] = {habit, static_cast<int16_t>(end - 1 - i), is_fork};
  }
}

RewriteForecast RewriteTracker::Observe(const CachedPrefix& prompt, const std::string& tenant) {
  RewriteForecast forecast = {prompt.tokens()};
  // A model with no full group stores every block, and a plain one can resume after any.
  if (prompt.shape().is_plain() || prompt.shape().full_pages == 0) return forecast;
  const int end = prompt.stable_point();
  int shared = end;
  while (shared > 0 && !Find(prompt.keys()[shared - 1])) --shared;

  TenantHabit& usual = tenants_[tenant];
  Habit habit = usual.rewriting_share > 0.5F ? Habit{usual.blocks, 1} : Habit();
  bool parts_first = false;
  if (shared > 0) {
    const BlockKey& key = prompt.keys()[shared - 1];
    TailBlock last = Find(key).value();
    if (!last.is_fork || last.habit.evidence >= kSureEvidence) {
      habit = shared < end ? Learn(last, usual) : last.habit;
    }
    parts_first = shared < end && last.blocks_after > 0 && !last.is_fork;
    last.is_fork = last.is_fork || parts_first;
    newer_[key.Short()] = last;
  }
  RememberTail(prompt, habit);

  if (habit.evidence == 0) return forecast;
  // What has outlasted one rewrite is expected to outlast the next.
  forecast.kept_point =
      std::max(end - static_cast<int>(std::ceil(habit.blocks)), shared < end ? shared : 0);
  forecast.is_sure = habit.evidence >= kSureEvidence;
  forecast.drops_answer = habit.evidence == kMostEvidence;
  if (forecast.is_sure && parts_first) forecast.own_fork = shared;
  return forecast;
}

}  // namespace rekindle
