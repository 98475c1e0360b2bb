#include "core/base/units.h"

#include <cmath>
#include <limits>
#include <optional>

#include "absl/numeric/int128.h"
#include "absl/strings/ascii.h"

namespace rekindle {
namespace {

constexpr std::string_view kPrefixes = "KMGTPE";

std::optional<uint64_t> BytesPerUnit(std::string_view unit) {
  if (unit.ends_with('B')) unit.remove_suffix(1);
  if (unit.empty()) return 1;
  const bool binary = unit.size() == 2 && unit.back() == 'i';
  // The only lower-case prefix allowed is k, because to Kubernetes "512m" is half a byte.
  const size_t index = kPrefixes.find(unit.front() == 'k' ? 'K' : unit.front());
  if (index == std::string_view::npos || (unit.size() > 1 && !binary)) return std::nullopt;
  uint64_t bytes = 1;
  for (size_t i = 0; i <= index; ++i) bytes *= binary ? 1024 : 1000;
  return bytes;
}

}  // namespace

StatusOr<int64_t> ParseSize(std::string_view text) {
  // The number is digits / scale. Integers keep "0.1G" exact.
  absl::uint128 digits = 0;
  absl::uint128 scale = 1;
  bool has_digit = false;
  bool in_fraction = false;
  std::string_view rest = text;
  for (; !rest.empty(); rest.remove_prefix(1)) {
    if (rest.front() == '.' && !in_fraction) {
      in_fraction = true;
      continue;
    }
    if (!absl::ascii_isdigit(rest.front())) break;
    has_digit = true;
    digits = digits * 10 + (rest.front() - '0');
    if (in_fraction) scale *= 10;
    if (absl::Uint128High64(digits | scale) != 0) {
      return InvalidArgument("\"{}\" has too many digits", text);
    }
  }
  if (rest.starts_with(' ')) rest.remove_prefix(1);
  const std::optional<uint64_t> unit = BytesPerUnit(rest);
  if (!has_digit || !unit) {
    return InvalidArgument("\"{}\" is not a size such as 512Mi, 2GiB, 1.5T or 10GB", text);
  }
  const absl::uint128 bytes = (digits * *unit + scale - 1) / scale;
  if (bytes > std::numeric_limits<int64_t>::max()) {
    return InvalidArgument("\"{}\" is too large; sizes must be under 8Ei", text);
  }
  return static_cast<int64_t>(bytes);
}

std::string FormatSize(int64_t size_bytes) {
  constexpr double kRoundsToFourDigits = 999.5;
  auto value = static_cast<double>(size_bytes);
  if (std::abs(value) < kRoundsToFourDigits) return fmt::format("{} B", size_bytes);
  size_t prefix = 0;
  for (value /= 1024; std::abs(value) >= kRoundsToFourDigits; value /= 1024) ++prefix;
  return fmt::format("{:.3g} {}iB", value, kPrefixes[prefix]);
}

StatusOr<absl::Duration> ParseTime(std::string_view text) {
  absl::Duration time;
  if (!absl::ParseDuration(std::string(text), &time) || time < absl::ZeroDuration() ||
      time == absl::InfiniteDuration()) {
    return InvalidArgument("\"{}\" is not a time such as 250ms, 20s or 5m", text);
  }
  return time;
}

std::string FormatTime(absl::Duration time) {
  absl::Duration step = absl::Nanoseconds(1);
  while (step < absl::Seconds(1) && absl::AbsDuration(time) >= step * 1000) step *= 10;
  if (absl::AbsDuration(time) >= absl::Minutes(1)) step = absl::Seconds(1);
  return absl::FormatDuration(absl::Floor(time + step / 2, step));
}

}  // namespace rekindle
