#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/block_key.h"

namespace rekindle {

// The places where a block's KV can be, starting with the nearest to the engine.
enum class Tier : uint8_t { kDevice, kHost, kNvme, kShared, kPeer };
inline constexpr std::array kTiers = {Tier::kDevice, Tier::kHost, Tier::kNvme, Tier::kShared,
                                      Tier::kPeer};

// Returns the value of the `tier` label in metrics.
constexpr std::string_view TierName(Tier tier) {
  return std::array{"device", "host", "nvme", "shared", "peer"}[static_cast<size_t>(tier)];
}

template <typename T>
struct PerTier {
  std::array<T, kTiers.size()> values{};

  T& operator[](Tier tier) { return values[static_cast<size_t>(tier)]; }
  const T& operator[](Tier tier) const { return values[static_cast<size_t>(tier)]; }
};

// The state of the link that carries blocks from a tier to the next nearer one.
struct Link {
  // Returns the time until `bytes` more have been delivered, behind those that are queued.
  double SecondsToDeliver(int64_t bytes) const {
    return bytes == 0 ? 0 : static_cast<double>(queued_bytes + bytes) / bytes_per_s;
  }

  // The rate is measured while the link is busy. The default is a guess, which applies until the
  // first measurement.
  double bytes_per_s = 1e9;
  int64_t queued_bytes = 0;  // The bytes that have been asked for and not yet delivered.
  // This is true if the agent has the link and it works. Only the shared and peer links set it.
  bool usable = false;
};

// Says that a tier has gained a block (`held` is true) or lost it.
struct BlockChange {
  BlockKey key;
  Tier tier = Tier::kDevice;
  bool held = true;
};

}  // namespace rekindle
