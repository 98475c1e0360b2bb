// A Flag describes a setting once, for the command line, the config file and the help text.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "core/base/status.h"
#include "core/base/units.h"

namespace rekindle {

// A kind of value that a flag can take.
template <typename T>
struct FlagType {
  std::string placeholder;
  std::function<StatusOr<T>(const std::string&)> parse;
  std::function<std::string(const T&)> format;
};

FlagType<std::string> TextValue(std::string placeholder);  // It refuses an empty text.
FlagType<std::filesystem::path> PathValue(std::string placeholder);
FlagType<int> IntegerValue(int min, int max = std::numeric_limits<int>::max());
FlagType<int64_t> SizeValue(int64_t min_bytes = 0,
                            int64_t max_bytes = std::numeric_limits<int64_t>::max());
FlagType<absl::Duration> TimeValue(absl::Duration min = absl::ZeroDuration());
FlagType<int> PortValue();
// Accepts a time of at least a second, or "none" for an infinite one.
FlagType<absl::Duration> MaxAgeValue();

template <typename T>
FlagType<T> ChoiceValue(std::vector<std::pair<std::string, T>> choices) {
  std::string names;
  for (const auto& choice : choices) names += (names.empty() ? "" : "|") + choice.first;
  const auto parse = [=](const std::string& text) -> StatusOr<T> {
    for (const auto& choice : choices) {
      if (choice.first == text) return choice.second;
    }
    return InvalidArgument("\"{}\" is not one of {}", text, names);
  };
  const auto format = [=](const T& value) {
    for (const auto& choice : choices) {
      if (choice.second == value) return choice.first;
    }
    return std::string();
  };
  return {names, parse, format};
}

// A setting that is given as `--name VALUE`, or as `name: VALUE` in a config file. The flag writes
// to `target`, which must outlive it. The value that `target` has when the flag is made is shown as
// the default.
struct Flag {
  template <typename T>
  Flag(std::string flag_name, T& target, FlagType<T> type, std::string description)
      : name(std::move(flag_name)),
        placeholder(type.placeholder),
        help(std::move(description)),
        default_text(type.format(target)),
        set(Assign(target, type)) {}

  template <typename T>
  Flag(std::string flag_name, std::optional<T>& target, FlagType<T> type, std::string description)
      : name(std::move(flag_name)),
        placeholder(type.placeholder),
        help(std::move(description)),
        set(Assign(target, type)) {}

  template <typename T>
  Flag(std::string flag_name, std::vector<T>& target, FlagType<T> type, std::string description)
      : name(std::move(flag_name)),
        placeholder(type.placeholder),
        help(std::move(description)),
        is_list(true),
        set([&target, type](const std::vector<std::string>& texts) -> Status {
          target.clear();
          for (const std::string& text : texts) {
            ASSIGN_OR_RETURN(target.emplace_back(), type.parse(text));
          }
          return OkStatus();
        }) {}

  std::string name;
  std::string placeholder;
  std::string help;
  std::string default_text;
  bool is_list = false;
  bool is_switch = false;
  // Parses `texts` and replaces the target's value. Unless the flag is a list, there must be at
  // least one text, and the last one wins.
  std::function<Status(const std::vector<std::string>& texts)> set;

 private:
  template <typename Target, typename T>
  static decltype(set) Assign(Target& target, const FlagType<T>& type) {
    return [&target, type](const std::vector<std::string>& texts) -> Status {
      ASSIGN_OR_RETURN(target, type.parse(texts.back()));
      return OkStatus();
    };
  }
};

// Returns a boolean flag that is given as `--name` alone, or as `name: true` in a config file.
Flag SwitchFlag(std::string name, bool& target, std::string description);

void AppendFlags(std::vector<Flag>& flags, std::vector<Flag> more);

}  // namespace rekindle
