#pragma once

#include <algorithm>
#include <optional>

#include "absl/time/time.h"

namespace rekindle {

// Works out how much of a nearly full volume the cache may use, so that a reserve stays free.
//
// On some volumes removing files frees nothing, for example while a snapshot holds them. Simply
// following the free space would then empty the cache. So unless free space does come back, the
// limit falls by at most two reserves in ten minutes. Not thread-safe.
class FreeSpaceLimit {
 public:
  // Returns the most bytes that the cache may hold, given that it holds `used_bytes` now.
  double BytesThatFit(double used_bytes, double free_bytes, double reserve_bytes, absl::Time now) {
    const double room_bytes = used_bytes + free_bytes;
    const double reserve = std::min(reserve_bytes, room_bytes / 4);
    const double fits = room_bytes - reserve;
    const bool room_came_back = free_bytes >= std::min(reserve, least_free_bytes_ + reserve / 4);
    if (room_came_back || now - short_since_ > absl::Minutes(10)) floor_bytes_.reset();
    if (free_bytes < reserve && !floor_bytes_) {
      floor_bytes_ = fits - reserve;
      short_since_ = now;
      least_free_bytes_ = free_bytes;
    }
    least_free_bytes_ = std::min(least_free_bytes_, free_bytes);
    return std::max(fits, floor_bytes_.value_or(0));
  }

 private:
  std::optional<double> floor_bytes_;  // During a shortage, the limit stays above this.
  absl::Time short_since_;
  double least_free_bytes_ = 0;  // The least free space since `short_since_`.
};

}  // namespace rekindle
