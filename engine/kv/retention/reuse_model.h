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

// Of a block that a request is waiting for or using. It outranks all others for about a minute.
inline constexpr ReuseClass kInDemandClass = 4095;

// The marks that a node's tiers, and an engine's device memory, learn from.
inline constexpr int kNodeAnchors = 400'000;
inline constexpr int kDeviceAnchors = 28'000;

// The classes of a chain's blocks.
struct ReuseForecast {
  int shared_blocks = 0;  // At its start: those that other conversations have too.
  ReuseClass shared = kAnyClass;
  ReuseClass own = kAnyClass;

  ReuseClass ClassOf(int64_t block) const { return block < shared_blocks ? shared : own; }
};

// What a visit turned out to be. Visits are numbered from 1.
struct ReuseUpdate {
  ReuseForecast forecast;
  int64_t visit = 0;
  int64_t previous = 0;  // The visit whose chain this one mostly repeats, if there is one.
};

// Learns from visits how likely and how soon blocks are reused, by tenant, turn, growth and ending.
// It remembers chains whether or not any tier still holds them, by the keys of a few of their
// blocks, the marks. Times never go back. Owns no thread or clock, and is not thread-safe.
class ReuseModel {
 public:
  // Remembers between a half and all of `most_marks`.
  ReuseModel(int most_marks, int block_tokens);

  // For a prompt whose request has just arrived.
  ReuseForecast Predict(std::span<const BlockKey> keys, const std::string& tenant);
  // For a request that has just ended.
  ReuseUpdate Observe(const PrefixUse& visit, absl::Time now);

  // Hits per second of keeping, as Hazards has it.
  float HitDensity(ReuseClass kind, double age_s) const;
  double visits(ReuseClass kind) const { return rates_.visits(kind); }
  double Gain(ReuseClass kind, double rent) const { return rates_.Gain(kind, rent); }
  float block_compute_s(ReuseClass kind) const {
    return rates_.block_compute_s(kind == kInDemandClass ? kAnyClass : kind);
  }

  int64_t marks() const { return std::ssize(newer_.marks) + std::ssize(older_.marks); }
  int classes() const { return rates_.size(); }

 private:
  struct Mark {
    uint32_t record = 0;  // Of its last visit.
    uint16_t visits = 0;
    bool shared : 1 = false;  // Which part of that record it is in.
    bool at_end : 1 = false;  // No later mark was in that visit's prompt.
  };

  struct Part {
    ReuseClass kind = kAnyClass;
    int marks = 0;
    int idle_marks = 0;  // Not visited since.
  };

  struct Record {
    int64_t visit = 0;
    absl::Time ended;
    double counted_s = 0;  // The age up to which its idle time has been counted.
    int turn = 1;
    int prompt_blocks = 0;
    std::array<Part, 2> parts{};  // Own, and shared.
  };

  // When the newer is full, the older is dropped whole.
  struct Generation {
    absl::flat_hash_map<uint64_t, Mark> marks;
    std::vector<Record> records;
  };

  // A mark of the chain in hand that is remembered.
  struct Known {
    int blocks = 0;  // Up to it, and with it.
    Mark mark;
    Record* record = nullptr;
  };

  struct Place {
    ReuseForecast forecast;
    int turn = 1;
  };

  int NextMarkAfter(int blocks) const;
  std::vector<Known> Recall(std::span<const BlockKey> keys);
  Place Classify(std::span<const Known> known, int prompt_blocks, const std::string& tenant);
  int TenantSlot(const std::string& tenant);
  void CountReuse(const Known& known, absl::Time arrival);
  void Remember(const PrefixUse& visit, std::span<const Known> known, const Place& place,
                absl::Time now);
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
  int64_t visits_ = 0;
  int64_t refitted_at_ = 0;
};

}  // namespace rekindle
