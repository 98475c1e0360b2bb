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
#include "engine/step.h"

namespace rekindle {

using RequestId = uint64_t;
using TransferId = uint64_t;

struct Lookup {
  RequestId request = 0;
  std::vector<BlockKey> keys;
  std::optional<PeerPrefix> peer{};
  std::string tenant{};
};

// Blocks to bring to the host tier.
struct HostPrefetch {
  PrefetchSource source = PrefetchSource::kQueue;
  std::vector<BlockKey> keys;
};

// One block, between the device and the BlockStore. It is pinned until the transfer has ended.
struct BlockTransfer {
  TransferId id = 0;
  BlockKey key;
  BlockId block = 0;
  SourceHint where{};   // Of a load.
  bool to_disk = true;  // Of a store.
};

// Asks for the tokens that a request's constraint allows next. That can take far longer than a
// step.
struct MaskRequest {
  RequestId request = 0;
  std::string tenant;
  std::weak_ptr<TokenConstraint> constraint;  // Expires when nobody needs the mask any more.
  std::vector<Token> generated;
};

// The step, and each lookup, load and store, must be answered exactly once. The scheduler relies
// on the order that Backend promises: it hands out a block that a queued step still uses, because
// whatever writes to it next is queued behind that step.
struct Plan {
  std::optional<Step> step;
  std::vector<Lookup> lookups;
  std::vector<MaskRequest> masks;  // Each needs an answer unless its request has ended.
  // If set, a step is being held back, and NextPlan() should be called again by then.
  std::optional<absl::Time> plan_again;
  std::vector<BlockTransfer> loads;
  std::vector<BlockTransfer> stores;
  PerTier<int> expected_loads;  // A change in those that later plans will ask for.
  std::vector<HostPrefetch> prefetches;
  std::vector<PrefixUse> touches;
  std::vector<BlockChange> changes;  // To the device tier.
  std::vector<std::pair<RequestId, GenerateEvent>> events;
};

}  // namespace rekindle
