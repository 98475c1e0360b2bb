#include "engine/scheduler/transfer_manager.h"

#include <algorithm>

namespace rekindle {

namespace {

// Enough to keep a link busy. With more, one engine's restore would fill a shared disk's queue, and
// the node would load no faster than one PCIe link. Each tier has a window of its own, so that
// one that hangs holds up no other.
constexpr int kLoadWindow = 32;
// A prefetch gets no turn while a request fills the window.
constexpr int kPrefetchWindow = 4;

}  // namespace

void TransferManager::CountUnsent(Tier tier, int change) {
  unsent_loads_ += change;
  plan_.expected_loads[tier] += change;
}

void TransferManager::Restore(Sequence& sequence) {
  for (size_t i = 0; i < sequence.pages.size(); ++i) {
    if (sequence.pages[i].state != Page::State::kToLoad) continue;
    CountUnsent(sequence.stored.tiers[i], 1);
    ++sequence.loads_left;
  }
  if (sequence.loads_left == 0) return;
  ++waiting_;
  restoring_.push_back(&sequence);
}

void TransferManager::Forget(Sequence& sequence) {
  if (sequence.loads_left > 0) --waiting_;
  if (std::erase(restoring_, &sequence) == 0) return;
  for (size_t i = 0; i < sequence.pages.size(); ++i) {
    if (sequence.pages[i].state == Page::State::kToLoad) CountUnsent(sequence.stored.tiers[i], -1);
  }
}

void TransferManager::SendLoads() {
  std::erase_if(restoring_, [this](Sequence* sequence) { return SendLoadsOf(*sequence); });
}

bool TransferManager::SendLoadsOf(Sequence& sequence) {
  const int window = sequence.request.prefetch_only ? kPrefetchWindow : kLoadWindow;
  for (int& next = sequence.next_load; next < sequence.backed(); ++next) {
    Page& page = sequence.pages[next];
    if (page.state != Page::State::kToLoad) continue;
    const Tier tier = sequence.stored.tiers[next];
    if (loads_by_tier_[tier] >= window) return false;
    ++loads_by_tier_[tier];
    CountUnsent(tier, -1);
    const BlockKey& key = sequence.keys[next];
    page.state = Page::State::kLoading;
    page.load = ++last_id_;
    const std::optional<PeerPrefix>& peer = sequence.request.peer;
    plan_.loads.push_back(
        {page.load, key, page.block.id(), {tier, peer && next < peer->blocks ? peer->url : ""}});
    loads_.emplace_hint(loads_.end(), page.load,
                        Load{sequence.id, next, key, std::move(page.block), tier});
  }
  return sequence.unbacked == 0;
}

void TransferManager::EndLoad(TransferId id, std::optional<Tier> source, Sequence* owner) {
  Load load = std::move(loads_.extract(id).mapped());
  --loads_by_tier_[load.tier];
  if (source) pool_.Publish(load.key, load.block);
  // A request that was preempted meanwhile has other pages, or none.
  if (owner == nullptr || load.page >= std::ssize(owner->pages)) return;
  Page& page = owner->pages[load.page];
  if (page.load != id) return;
  page.block = std::move(load.block);
  page.state = source ? Page::State::kFull : Page::State::kToCompute;
  // A block that was warmed counts for the tier that it was in.
  const bool warmed =
      source == Tier::kHost && (load.tier == Tier::kNvme || load.tier == Tier::kShared);
  page.source = warmed ? load.tier : source.value_or(Tier::kDevice);
  if (--owner->loads_left == 0) --waiting_;
}

void TransferManager::Store(const BlockKey& key, BlockPin block, bool to_disk) {
  plan_.stores.push_back({++last_id_, key, block.id(), {}, to_disk});
  stores_.emplace(last_id_, std::move(block));
}

void TransferManager::EndStore(TransferId id) {
  REKINDLE_CHECK(stores_.erase(id) == 1);
  SendDeferred();
}

void TransferManager::LookupAfterStores(Lookup lookup) {
  deferred_.push_back({last_id_, std::move(lookup)});
  SendDeferred();
}

void TransferManager::TouchAfterStores(PrefixUse visit) {
  deferred_.push_back({last_id_, std::move(visit)});
  SendDeferred();
}

void TransferManager::SendDeferred() {
  for (; !deferred_.empty(); deferred_.pop_front()) {
    Deferred& next = deferred_.front();
    if (!stores_.empty() && stores_.begin()->first <= next.after) return;
    if (PrefixUse* visit = std::get_if<PrefixUse>(&next.call)) {
      plan_.touches.push_back(std::move(*visit));
    } else {
      plan_.lookups.push_back(std::get<Lookup>(std::move(next.call)));
    }
  }
}

void TransferManager::ForEachPin(absl::FunctionRef<void(const BlockPin&)> visit) const {
  for (const auto& [id, load] : loads_) visit(load.block);
  for (const auto& [id, block] : stores_) visit(block);
}

bool TransferManager::WillFreeBlock(absl::FunctionRef<bool(RequestId)> is_running) const {
  return std::ranges::any_of(stores_, [](const auto& store) { return store.second.is_last(); }) ||
         std::ranges::any_of(loads_,
                             [&](const auto& load) { return !is_running(load.second.request); });
}

}  // namespace rekindle
