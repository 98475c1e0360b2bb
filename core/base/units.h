// Parses and formats sizes and durations as people write them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "core/base/status.h"

namespace rekindle {

inline constexpr int64_t kKiB = int64_t{1} << 10;
inline constexpr int64_t kMiB = int64_t{1} << 20;
inline constexpr int64_t kGiB = int64_t{1} << 30;

// Parses a size such as "4096", "512Mi", "2GiB", "1.5T" or "10GB" into bytes. As in Kubernetes, Ki
// to Ei are powers of 1024, k to E are powers of 1000, and a fraction of a byte is rounded up.
StatusOr<int64_t> ParseSize(std::string_view text);

// Rounds to about three digits: "861 B", "1.5 GiB", "257 MiB".
std::string FormatSize(int64_t size_bytes);

// Parses a duration such as "250ms", "20s" or "1h30m". Refuses a negative or infinite one.
StatusOr<absl::Duration> ParseTime(std::string_view text);

// Rounds to about three digits: "250ms", "1.5s", "2m5s".
std::string FormatTime(absl::Duration time);

}  // namespace rekindle
