#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "engine/kv/cached_prefix.h"

namespace rekindle {

// What a prompt's conversation has shown of how its next turn will treat the prompt's end.
struct RewriteForecast {
  int tokens = 0;  // The forecast holds only while the sequence has this many tokens.
  // The point up to which the next turn is expected to repeat the prompt, if that is not its end.
  std::optional<int> kept_point{};
  // Whether it has rewritten so often that a checkpoint after `kept_point` would be wasted.
  bool is_sure = false;
  // Whether it has done so for long enough that even the answer's checkpoint is not worth storing.
  bool drops_answer = false;
  // If it is sure, and this prompt is the first to part from its previous turn there, that point.
  // No other conversation forks there.
  std::optional<int> own_fork{};
};

// Learns which conversations rewrite the end of each prompt, as clients do that move a reminder or
// a timestamp to the end. A checkpoint at the end of such a prompt is never hit.
//
// It remembers the keys of the last blocks of recent prompts. A prompt that parts from an earlier
// one among those has rewritten the rest, unless another prompt has parted there before, which
// shows a shared prefix such as a system prompt. Its memory is bounded. Not thread-safe.
class RewriteTracker {
 public:
  // Call this once for each request that arrives.
  RewriteForecast Observe(const CachedPrefix& prompt, const std::string& tenant);

 private:
  // What a conversation has done so far. Each prompt inherits this from its previous turn.
  struct Habit {
    float blocks = 0;     // The most that it has rewritten lately.
    int8_t evidence = 0;  // A turn that rewrites adds one, and one that appends takes one away.
  };
  struct TailBlock {
    Habit habit;
    int16_t blocks_after = 0;  // In the latest prompt that had this block in its tail.
    bool is_fork = false;      // Whether a prompt has parted from another after this block.
  };

  // A conversation that is new to this engine is expected to do as most of its tenant's do.
  struct TenantHabit {
    float rewriting_share = 0;  // Of its recent turns.
    float blocks = 0;
  };

  std::optional<TailBlock> Find(const BlockKey& key) const;
  // Returns the habit after a turn that goes on from `last` with blocks of its own.
  static Habit Learn(const TailBlock& last, TenantHabit& tenant);
  void RememberTail(const CachedPrefix& prompt, Habit habit);

  // When the newer is full, the older is dropped whole.
  absl::flat_hash_map<uint64_t, TailBlock> newer_;
  absl::flat_hash_map<uint64_t, TailBlock> older_;
  absl::flat_hash_map<std::string, TenantHabit> tenants_;
};

}  // namespace rekindle
