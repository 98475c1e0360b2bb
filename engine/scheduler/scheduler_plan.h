// What the scheduler asks its driver to do.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "core/block_key.h"
#include "core/generator.h"
#include "core/tier.h"
#include "engine/block_store.h"
#include "engine/kv/block_pool.h"
#include "engine/step.h"

namespace rekindle {

using RequestId = uint64_t;
using TransferId = uint64_t;

// Asks the store which of a job's leading blocks it holds.
struct StoreLookup {
  RequestId request = 0;
  std::vector<BlockKey> keys;
  std::optional<PeerPrefix> peer{};
  std::string tenant{};
};

// Asks the store to bring blocks to the host tier. It needs no answer.
struct HostPrefetch {
  PrefetchSource source = PrefetchSource::kQueue;
  std::vector<BlockKey> keys;
};

// Copies one block between the device and the BlockStore. The block stays pinned until the transfer
// has ended.
struct BlockTransfer {
  TransferId id = 0;
  BlockKey key;
  BlockId block = 0;
  SourceHint hint{};    // Only a load uses this.
  bool to_disk = true;  // Only a store uses this and the next.
  PageKind kind{};
};

// Asks for the tokens that a request's constraint allows next. That can take far longer than a
// step.
struct MaskRequest {
  RequestId request = 0;
  std::string tenant;
  std::weak_ptr<TokenConstraint> constraint;  // It expires when nobody needs the mask.
  std::vector<Token> generated;
};

// The orders that one call of Scheduler::NextPlan() gives. The step, and each lookup, load and
// store, must be answered exactly once. The scheduler relies on the order that Backend promises: it
// may hand out a block that a queued step still uses, because whatever writes to that block next is
// queued behind the step.
struct SchedulerPlan {
  std::optional<Step> step;
  std::vector<StoreLookup> lookups;
  std::vector<MaskRequest> masks;  // Each needs an answer unless its request has ended.
  // If set, a step is being held back, and NextPlan() should be called again by then.
  std::optional<absl::Time> plan_again;
  std::vector<BlockTransfer> loads;
  std::vector<BlockTransfer> stores;
  // The argument for BlockStore::ExpectLoads(): the change in the number of loads that have been
  // decided on, but are left to later plans.
  PerTier<int> expected_loads;
  std::vector<HostPrefetch> prefetches;
  std::vector<PrefixUse> touches;    // The requests that have ended, for BlockStore::Touch().
  std::vector<BlockChange> changes;  // The blocks that the device tier has gained or lost.
  std::vector<std::pair<RequestId, GenerateEvent>> events;
};

}  // namespace rekindle
