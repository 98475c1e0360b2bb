#include "engine/kv/retention/guarded_queue.h"

namespace rekindle {

std::optional<int> GuardedQueue::Victim(int64_t now_ns) {
  TrimLru();
  const auto any = [this](int number) { return table_.Idle(number); };
  const std::optional<int> worst = by_worth_.Victim(table_.numbers(), any, now_ns);
  if (!worst || is_extra(*worst)) return worst;
  if (ghosts_.size() < kMostGhosts && budget_.Covers(StakeOf(*worst).stake())) return worst;

  if (extras_ > 0) {
    const auto extra = [this](int number) {
      return is_extra(number) ? table_.Idle(number) : std::nullopt;
    };
    if (const auto victim = extras_by_worth_.Victim(table_.numbers(), extra, now_ns)) return victim;
  }
  return OldestInBoth();
}

bool GuardedQueue::IsWorthWriting(ReuseClass kind, int64_t now_ns) {
  const std::optional<int> victim = Victim(now_ns);
  const std::optional<IdleBlock> page = victim ? table_.Idle(*victim) : std::nullopt;
  return !page || ghosts_.size() >= kMostGhosts || by_worth_.IsWorthWriting(kind, *page);
}

void GuardedQueue::Offer(int number, IdleBlock page) {
  by_worth_.Offer(number, page);
  if (is_extra(number)) {
    extras_by_worth_.Offer(number, page);
  } else {
    in_both_by_age_.Offer(number, page.used_ns, table_.numbers());
  }
}

void GuardedQueue::OnUse(int number) {
  if (!is_extra(number)) return;
  is_extra_[number] = false;
  --extras_;
}

void GuardedQueue::OnEvict(int number) {
  free_places_ = 0;
  if (const std::optional<IdleBlock> page = table_.Idle(number); page && !is_extra(number)) {
    AddGhost(table_.KeyOf(number).Short(), {page->used_ns, StakeOf(number)});
  }
}

void GuardedQueue::OnRemove(int number) {
  OnUse(number);
  ++free_places_;
}

void GuardedQueue::SetStake(int number, PageStake stake) {
  if (std::cmp_greater_equal(number, stakes_.size())) stakes_.resize(table_.numbers());
  stakes_[number] = stake;
}

void GuardedQueue::AddGhost(uint64_t key, const Ghost& ghost) {
  if (!ghosts_.try_emplace(key, ghost).second) return;
  ghosts_by_age_.emplace(ghost.used_ns, key);
  budget_.Risk(ghost.stake.stake());
}

std::optional<GuardedQueue::Ghost> GuardedQueue::TakeGhost(uint64_t key, int* released) {
  const auto ghost = ghosts_.extract(key);
  if (ghost.empty()) return std::nullopt;
  ghosts_by_age_.erase({ghost.mapped().used_ns, key});
  const int blocks = budget_.Release(ghost.mapped().stake.stake());
  if (released != nullptr) *released += blocks;
  return ghost.mapped();
}

std::optional<int> GuardedQueue::OldestInBoth() {
  return in_both_by_age_.Oldest(table_.numbers(), [this](int number) {
    const std::optional<IdleBlock> page = is_extra(number) ? std::nullopt : table_.Idle(number);
    return page ? std::optional(page->used_ns) : std::nullopt;
  });
}

void GuardedQueue::TrimLru() {
  while (std::ssize(ghosts_) > extras_ + free_places_) {
    const auto [ghost_used_ns, ghost] = *ghosts_by_age_.begin();
    const std::optional<int> oldest = OldestInBoth();
    const std::optional<IdleBlock> page = oldest ? table_.Idle(*oldest) : std::nullopt;
    if (!oldest || !page || page->used_ns >= ghost_used_ns) {
      TakeGhost(ghost);
      continue;
    }
    is_extra_.resize(table_.numbers());
    is_extra_[*oldest] = true;
    ++extras_;
    extras_by_worth_.Offer(*oldest, *page);
  }
}

}  // namespace rekindle
