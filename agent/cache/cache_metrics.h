// The metrics that all cache tiers have in common, device memory included. Asking for a series
// creates it, with the value zero.
#pragma once

#include <string>

#include "core/base/metrics.h"
#include "core/tier.h"

namespace rekindle {

inline prometheus::Gauge& CacheUsedBytes(Metrics& metrics, Tier tier) {
  return metrics.Gauge("rekindle_cache_used_bytes", "Bytes of KV cache that a tier holds.",
                       {{"tier", std::string(TierName(tier))}});
}

inline prometheus::Gauge& CacheCapacityBytes(Metrics& metrics, Tier tier) {
  return metrics.Gauge("rekindle_cache_capacity_bytes", "Bytes of KV cache that a tier may hold.",
                       {{"tier", std::string(TierName(tier))}});
}

inline Metrics::Labels TransferLabels(Tier from, Tier to) {
  return {{"from", std::string(TierName(from))}, {"to", std::string(TierName(to))}};
}

inline prometheus::Counter& TransferBytes(Metrics& metrics, Tier from, Tier to) {
  return metrics.Counter("rekindle_transfer_bytes_total", "Bytes of KV cache copied between tiers.",
                         TransferLabels(from, to));
}

inline prometheus::Counter& TransferSeconds(Metrics& metrics, Tier from, Tier to) {
  return metrics.Counter("rekindle_transfer_seconds_total",
                         "Time during which a copy between two tiers was under way.",
                         TransferLabels(from, to));
}

}  // namespace rekindle
