#include "cli/flags/flag.h"

#include "absl/strings/numbers.h"
#include "core/base/machine.h"

namespace rekindle {
namespace {

StatusOr<std::string> ParseText(const std::string& text) {
  if (text.empty()) return InvalidArgument("the value is empty");
  if (text.find('\0') != std::string::npos) return InvalidArgument("the value holds a NUL");
  return text;
}

template <typename T>
FlagType<T> Between(T min, T max, FlagType<T> type) {
  type.parse = [min, max, type](const std::string& text) -> StatusOr<T> {
    ASSIGN_OR_RETURN(const T value, type.parse(text));
    if (value < min) return InvalidArgument("\"{}\" is less than {}", text, type.format(min));
    if (value > max) return InvalidArgument("\"{}\" is more than {}", text, type.format(max));
    return value;
  };
  return type;
}

}  // namespace

FlagType<std::string> TextValue(std::string placeholder) {
  return {std::move(placeholder), ParseText, [](const std::string& text) { return text; }};
}

FlagType<std::filesystem::path> PathValue(std::string placeholder) {
  const auto parse = [](const std::string& text) -> StatusOr<std::filesystem::path> {
    RETURN_IF_ERROR(ParseText(text).status());
    return ExpandHome(text);
  };
  return {std::move(placeholder), parse,
          [](const std::filesystem::path& path) { return path.string(); }};
}

FlagType<int> IntegerValue(int min, int max) {
  const auto parse = [min, max](const std::string& text) -> StatusOr<int> {
    int value = 0;
    if (absl::SimpleAtoi(text, &value) && min <= value && value <= max) return value;
    return InvalidArgument("\"{}\" is not a whole number from {} to {}", text, min, max);
  };
  return {"N", parse, [](int value) { return std::to_string(value); }};
}

FlagType<int64_t> SizeValue(int64_t min_bytes, int64_t max_bytes) {
  return Between<int64_t>(min_bytes, max_bytes, {"SIZE", ParseSize, FormatSize});
}

FlagType<absl::Duration> TimeValue(absl::Duration min) {
  return Between<absl::Duration>(min, absl::InfiniteDuration(), {"TIME", ParseTime, FormatTime});
}

FlagType<int> PortValue() { return IntegerValue(0, 65535); }

FlagType<absl::Duration> MaxAgeValue() {
  FlagType<absl::Duration> type = TimeValue(absl::Seconds(1));
  type.placeholder += "|none";
  type.parse = [parse_time = type.parse](const std::string& text) -> StatusOr<absl::Duration> {
    if (text == "none") return absl::InfiniteDuration();
    if (ParseTime(text).ok()) return parse_time(text);
    return InvalidArgument("\"{}\" is not a time such as 90m or 720h, or \"none\" for no limit",
                           text);
  };
  return type;
}

Flag SwitchFlag(std::string name, bool& target, std::string description) {
  Flag flag(std::move(name), target, ChoiceValue<bool>({{"true", true}, {"false", false}}),
            std::move(description));
  flag.default_text.clear();
  flag.is_switch = true;
  return flag;
}

void AppendFlags(std::vector<Flag>& flags, std::vector<Flag> more) {
  for (Flag& flag : more) flags.push_back(std::move(flag));
}

}  // namespace rekindle
