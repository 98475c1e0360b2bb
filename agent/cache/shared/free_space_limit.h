#pragma once

#include <algorithm>
#include <optional>

#include "absl/time/time.h"

namespace rekindle {

// How much of a volume that is short of space the cache may use, keeping a reserve free. Where
// removing files frees nothing, as under snapshots, following the free space would empty the cache,
// so one shortage costs at most two reserves in ten minutes, unless room does come back. Pure.
class FreeSpaceLimit {
 public:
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
  std::optional<double> floor_bytes_;
  absl::Time short_since_;
  double least_free_bytes_ = 0;  // Since then.
};

}  // namespace rekindle
