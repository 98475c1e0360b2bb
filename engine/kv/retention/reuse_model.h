#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "engine/kv/retention/reuse_rates.h"
#include "engine/prefix_use.h"

namespace rekindle {

// The class of a block that a request is waiting for or using. It outranks all other classes for
// about a minute.
inline constexpr ReuseClass kInDemandClass = 8191;

// The most anchors (see ReuseModel) that a model remembers. The first limit is for the model of a
// node's tiers, and the second for the model of one engine's device memory.
inline constexpr int kNodeAnchors = 400'000;
inline constexpr int kDeviceAnchors = 28'000;

// The reuse classes of a chain's blocks. The first `shared_blocks` also belong to other
// conversations, as a system prompt does. The rest are this conversation's own.
struct ReuseForecast {
  int shared_blocks = 0;
  ReuseClass shared = kAnyClass;
  ReuseClass own = kAnyClass;

  ReuseClass ClassOf(int64_t block) const { return block < shared_blocks ? shared : own; }
};

// What the model made of one PrefixUse. Uses are numbered from 1.
struct ReuseUpdate {
  ReuseForecast forecast;
  int64_t use = 0;
  // The earlier use whose chain this one mostly repeats, or 0 if there is none.
  int64_t previous = 0;
};

// Learns from PrefixUses how likely and how soon blocks are reused. It classes them by tenant, by
// the turn of the conversation, by the pause before that turn, by how much the prompt has grown and
// by how the request ended.
//
// It remembers chains whether or not any tier still holds them. To save memory it keeps the keys of
// only a few blocks of each, which are called anchors.
//
// The times that it is given must never go back. It owns no thread or clock, and is not
// thread-safe.
class ReuseModel {
 public:
  // It remembers between a half and all of `most_anchors`.
  ReuseModel(int most_anchors, int block_tokens);

  // Returns the classes for a prompt whose request has just arrived.
  ReuseForecast Predict(std::span<const BlockKey> keys, const std::string& tenant, absl::Time now);
  // A prediction counts shared blocks only up to an anchor. This returns how many there may be.
  int MostSharedBlocks(const ReuseForecast& forecast) const;
  // Learns from a request that has just ended.
  ReuseUpdate Observe(const PrefixUse& use, absl::Time now);

  // These four mean the same as the methods of ReuseRates, which describes them.
  float HitDensity(ReuseClass kind, double age_s) const;
  double uses(ReuseClass kind) const { return rates_.uses(kind); }
  double Gain(ReuseClass kind, double rent) const { return rates_.Gain(kind, rent); }
  float block_compute_s(ReuseClass kind) const {
    return rates_.block_compute_s(kind == kInDemandClass ? kAnyClass : kind);
  }

  int64_t anchors() const { return std::ssize(newer_.anchors) + std::ssize(older_.anchors); }
  int classes() const { return rates_.size(); }

 private:
  struct Anchor {
    uint32_t record = 0;  // The index of the record of its last use.
    uint16_t uses = 0;
    bool shared : 1 = false;  // Whether it is in that record's shared part.
    bool at_end : 1 = false;  // Whether it was the last anchor of that use's prompt.
  };

  // Counts those anchors of one use that are in one class: its own blocks', or its shared blocks'.
  struct Part {
    ReuseClass kind = kAnyClass;
    int anchors = 0;
    int idle_anchors = 0;  // Those that have not been used again.
  };

  // What is remembered of one use.
  struct Record {
    int64_t use = 0;
    absl::Time ended;
    double counted_s = 0;  // The age up to which its idle time has been counted.
    int turn = 1;
    int prompt_blocks = 0;
    std::array<Part, 2> parts{};  // The own part, then the shared part.
  };

  // There are two generations. When the newer is full, the older is dropped whole.
  struct Generation {
    absl::flat_hash_map<uint64_t, Anchor> anchors;
    std::vector<Record> records;
  };

  // An anchor that the chain being classified has in common with an earlier use.
  struct KnownAnchor {
    int blocks = 0;  // The chain's blocks up to and including it.
    Anchor anchor;
    Record* record = nullptr;
  };

  struct Classification {
    ReuseForecast forecast;
    int turn = 1;
  };

  int NextAnchorAfter(int blocks) const;
  std::vector<KnownAnchor> Recall(std::span<const BlockKey> keys);
  Classification Classify(std::span<const KnownAnchor> known, int prompt_blocks,
                          const std::string& tenant, absl::Time arrival);
  int TenantSlot(const std::string& tenant);
  void CountReuse(const KnownAnchor& known, absl::Time arrival);
  void Remember(const PrefixUse& use, std::span<const KnownAnchor> known,
                const Classification& classed, absl::Time now);
  void Refit(absl::Time now);

  const size_t generation_size_;
  const int block_tokens_;
  const int stride_;
  ReuseRates rates_;
  const ReuseClass own_ = rates_.Child(kAnyClass, 0);
  const ReuseClass shared_ = rates_.Child(kAnyClass, 1);
  Generation newer_;
  Generation older_;
  std::vector<std::string> tenants_;  // Those that have classes of their own.
  int64_t uses_ = 0;
  int64_t refitted_at_ = 0;
};

}  // namespace rekindle
