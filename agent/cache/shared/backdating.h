// Adaptive eviction on the shared volume. Agents share nothing there but the times of the files,
// and the oldest file is evicted first. So a chain (the blocks of one request) that is unlikely to
// be used again is backdated: its files get an earlier time than that of their use.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "core/cache_shape.h"
#include "engine/kv/retention/reuse_model.h"
#include "engine/kv/retention/risk_budget.h"

namespace rekindle {

// A page's file gets a time this much before that of the page before it, so that a chain is evicted
// from its end. Some servers keep no finer times.
inline constexpr absl::Duration kFileTimeStep = absl::Microseconds(1);

// Says how far each block of a chain is backdated. The first `shared_blocks` are not, because other
// conversations have them too. No block ends up with a later time than the one before it.
struct Backdating {
  int shared_blocks = 0;
  absl::Duration own{};  // How far the remaining blocks are backdated.

  absl::Duration Of(int64_t block) const { return block < shared_blocks ? absl::Duration() : own; }
};

// `turnover` is the age at which files leave a full volume, or zero if it is not full. A block's
// worth is the compute time that keeping it is expected to save per second, and changes with its
// age. The threshold is the lowest worth that an average block has during a whole turnover. The
// chain is backdated so that it leaves at the age at which its own worth falls below that.
Backdating BackdatingFor(const ReuseModel& model, const ReuseForecast& forecast,
                         absl::Duration turnover);

// Backdates one agent's chains as far as a RiskBudget allows. A file's time cannot be taken back,
// so a backdated block is at risk for as long as LRU would keep it.
//
// It works out from the turnover which of the agent's chains the volume still holds, and which LRU
// would hold in the same room. To save memory it follows only a few marks along each chain, each
// of which stands for the pages since the one before. Not thread-safe.
class Backdater {
 public:
  // This bounds the memory. Nothing is backdated while the agent's chains on the volume need more.
  static constexpr size_t kMostMarks = size_t{1} << 17;

  // `model` must outlive this. Files expire at `max_age`.
  Backdater(const ReuseModel& model, const CacheShape& shape, int block_tokens,
            absl::Duration max_age)
      : model_(model), shape_(shape), block_tokens_(block_tokens), max_age_(max_age) {}

  // Takes the volume's turnover, which changes only when a file is removed.
  void SetTurnover(absl::Duration turnover, absl::Time now);
  // Counts the hit of a request that has just ended, and returns how to backdate its chain.
  Backdating OnEnd(const PrefixUse& use, const ReuseForecast& forecast, absl::Time now);

  const LruComparison& comparison() const { return budget_.comparison(); }

 private:
  // Where a mark lies in a chain. It follows either a run of full blocks or a checkpoint.
  struct Place {
    uint64_t key = 0;
    int point = 0;
    int pages = 0;
    int blocks = 0;  // What a hit loses without it. It is zero if no request can resume here.
  };

  struct Mark {
    int64_t used_ns = 0;
    int64_t file_ns = 0;
    int pages = 0;
    int at_risk_blocks = 0;
    bool on_volume = false;
    bool in_lru = false;
  };

  // The marks that the volume or LRU holds, in the order in which they leave.
  struct Holding {
    absl::btree_set<std::pair<int64_t, uint64_t>> by_time;
    int64_t pages = 0;
  };

  // Lists a chain's marks in the order of ChainPages().
  std::vector<Place> PlacesOf(const PrefixUse& use, int shared_blocks) const;
  // Returns the blocks by which the volume's hit for this prompt is longer than LRU's.
  int LeadOf(std::span<const BlockKey> prompt) const;
  void Renew(const Place& place, int64_t used_ns, int64_t file_ns);
  void Evict(absl::Time now);
  void LeaveVolume(uint64_t key);
  void LeaveLru(uint64_t key);

  const ReuseModel& model_;
  const CacheShape shape_;
  const int block_tokens_;
  const absl::Duration max_age_;
  RiskBudget budget_;
  absl::Duration turnover_;
  int64_t removed_ns_ = std::numeric_limits<int64_t>::min();  // Files this old have been removed.
  // The latest time of use among the marks that were forgotten for lack of memory.
  int64_t forgotten_ns_ = std::numeric_limits<int64_t>::min();
  absl::flat_hash_map<uint64_t, Mark> marks_;
  Holding volume_;
  Holding lru_;
};

}  // namespace rekindle
