#include "tools/workload/cell_values.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tools/workload/trace_formats.h"

namespace rekindle {
namespace {

using Text = absl::string_view;

constexpr char kDigits[] = "0123456789";
constexpr char kAdvice[] = "write it like 2023-11-16 18:15:46.68";
constexpr std::array kMonths = {"january",   "february", "march",    "april",
                                "may",       "june",     "july",     "august",
                                "september", "october",  "november", "december"};
constexpr std::array kWeekdays = {"monday", "tuesday",  "wednesday", "thursday",
                                  "friday", "saturday", "sunday"};

bool IsDigits(Text text) { return !text.empty() && text.find_first_not_of(kDigits) == Text::npos; }

// Locales put no-break spaces before "PM" and between thousands.
void UsePlainSpaces(std::string& cell) {
  absl::StrReplaceAll({{"\u00a0", " "}, {"\u202f", " "}}, &cell);
  absl::StripAsciiWhitespace(&cell);
}

// Returns the position of `word` among `names`, counted from 1, or 0 if it is none of them. The
// word may be shortened to three letters or more.
int PlaceAmong(std::span<const char* const> names, Text word) {
  if (word.size() < 3) return 0;
  const auto found = std::ranges::find_if(
      names, [&](const char* name) { return absl::StartsWithIgnoreCase(name, word); });
  return found == names.end() ? 0 : static_cast<int>(found - names.begin()) + 1;
}

// Returns -1 unless `text` is a number of at most four digits.
int SmallNumber(Text text) {
  int number = 0;
  return text.size() <= 4 && IsDigits(text) && absl::SimpleAtoi(text, &number) ? number : -1;
}

std::optional<absl::Duration> Midnight(Text year_text, Text month_text, Text day_text) {
  int year = SmallNumber(year_text);
  if (year < 0 || (year_text.size() != 2 && year_text.size() != 4)) return std::nullopt;
  if (year_text.size() == 2) year += 2000;
  const int month =
      IsDigits(month_text) ? SmallNumber(month_text) : PlaceAmong(kMonths, month_text);
  const int day = SmallNumber(day_text);
  const absl::CivilDay date(year, month, day);
  if (date.month() != month || date.day() != day) return std::nullopt;
  return absl::Hours(24 * (date - absl::CivilDay(1970, 1, 1)));
}

CellTime ParseDate(Text text) {
  std::vector<Text> parts = absl::StrSplit(text, absl::ByAnyChar(" ,./-"), absl::SkipEmpty());
  if (parts.size() == 4 && PlaceAmong(kWeekdays, parts[0]) > 0) parts.erase(parts.begin());
  if (parts.size() != 3) return {};
  if (parts[0].size() == 4 && IsDigits(parts[0])) {
    const std::optional<absl::Duration> date = Midnight(parts[0], parts[1], parts[2]);
    return {date, date};
  }
  const std::optional<absl::Duration> day_first = Midnight(parts[2], parts[1], parts[0]);
  const std::optional<absl::Duration> month_first = Midnight(parts[2], parts[0], parts[1]);
  if (!IsDigits(parts[0])) return {month_first, month_first};
  if (!IsDigits(parts[1])) return {day_first, day_first};
  return {day_first, month_first, absl::StrContains(text, '.')};
}

// Returns the time since midnight in UTC, which a zone may make negative.
std::optional<absl::Duration> ParseClock(Text text) {
  const std::string plain = absl::StrReplaceAll(text, {{",", "."}, {"UTC", ""}, {"GMT", ""}});
  for (const char* format :
       {"%H:%M:%E*S", "%H:%M:%E*S %Ez", "%I:%M:%E*S %p", "%I:%M:%E*S %p %Ez"}) {
    if (absl::Time time; absl::ParseTime(format, plain, &time, nullptr)) {
      return time - absl::UnixEpoch();
    }
  }
  return std::nullopt;
}

// From 2001 to 2286, seconds have 10 digits, and each finer unit has three more.
StatusOr<CellTime> ParseUnixTime(const std::string& cell) {
  const size_t digits = std::min(cell.find('.'), cell.size());
  absl::Duration time;
  for (const auto& [length, unit] : {std::pair{10U, "s"}, {13U, "ms"}, {16U, "us"}, {19U, "ns"}}) {
    if (digits == length && absl::ParseDuration(cell + unit, &time)) return CellTime{time, time};
  }
  return InvalidArgument(
      ", a number that may count days, as a spreadsheet's unformatted date does, or seconds; {}",
      kAdvice);
}

// Returns `text` without the marks between its thousands, or unchanged if the marks stand anywhere
// else.
std::string WithoutGrouping(const std::string& text, Text mark) {
  const std::vector<Text> groups = absl::StrSplit(text, mark);
  if (!IsDigits(groups[0]) || groups[0].size() > 3 || groups[0][0] == '0') return text;
  for (size_t i = 1; i < groups.size(); ++i) {
    const size_t digits = std::min(groups[i].find_first_not_of(kDigits), groups[i].size());
    if (digits != 3 || (i + 1 < groups.size() && groups[i].size() != 3)) return text;
  }
  return absl::StrJoin(groups, "");
}

}  // namespace

StatusOr<CellTime> ParseTimeCell(std::string cell) {
  UsePlainSpaces(cell);
  if (IsDigits(cell.substr(0, 1)) && cell.find_first_not_of("0123456789.") == Text::npos &&
      std::ranges::count(cell, '.') <= 1) {
    return ParseUnixTime(cell);
  }
  const size_t colon = cell.find(':');
  if (colon == Text::npos || colon == 0) {
    return InvalidArgument(", not a date with a time of day; {}", kAdvice);
  }
  const size_t hour = cell.find_last_not_of(kDigits, colon - 1) + 1;
  Text date = Text(cell).substr(0, hour);
  const Text clock = Text(cell).substr(hour);
  if (!absl::ConsumeSuffix(&date, "T")) absl::ConsumeSuffix(&date, "t");

  // A spreadsheet saves a time as it displays it, and by default that drops the date or the
  // seconds.
  const size_t after_minutes = cell.find_first_not_of(kDigits, colon + 1);
  if (date.empty() || after_minutes == Text::npos || cell[after_minutes] != ':') {
    return InvalidArgument(
        ", which has no {}; in a spreadsheet, format the column as yyyy-mm-dd hh:mm:ss.000",
        date.empty() ? "date" : "seconds");
  }
  CellTime time = ParseDate(date);
  if (!time.day_first && !time.month_first) return InvalidArgument(", not a date; {}", kAdvice);
  const std::optional<absl::Duration> since_midnight = ParseClock(clock);
  if (!since_midnight) return InvalidArgument(", with an unknown time or zone; {}", kAdvice);
  if (time.day_first) *time.day_first += *since_midnight;
  if (time.month_first) *time.month_first += *since_midnight;
  return time;
}

StatusOr<int> ParseCountCell(std::string cell, char separator) {
  if (!IsDigits(cell)) {
    UsePlainSpaces(cell);
    for (const char* mark : {" ", "'", "\u2019"}) cell = WithoutGrouping(cell, mark);
    // Locales with a decimal comma put something else between cells.
    if (separator == ',') cell = WithoutGrouping(cell, ",");
    std::ranges::replace(cell, ',', '.');
    if (const size_t point = cell.rfind('.');
        point != Text::npos && cell.size() == point + 4 && IsDigits(cell.substr(point + 1))) {
      return InvalidArgument(", which may have decimals or thousands; write it in plain digits");
    }
  }
  double count = 0;
  if (cell.find_first_not_of("0123456789.eE+") == Text::npos && absl::SimpleAtod(cell, &count) &&
      count <= kMaxTraceTokens && count == std::floor(count)) {
    return static_cast<int>(count);
  }
  return InvalidArgument(", not a count of tokens from 0 to {}", kMaxTraceTokens);
}

}  // namespace rekindle
