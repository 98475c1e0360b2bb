#include "engine/weights/formats/module_patterns.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"

namespace rekindle {
namespace {

constexpr size_t kMaxRegexes = 1024;
// A step copies the state of every capturing group, so this bounds the time that it takes.
constexpr uint32_t kMaxCaptures = 64;
constexpr uint32_t kMatchHeapKib = 4096;
// The steps that making a name, starting a match and looking up a text are each counted as.
constexpr int kStepsForName = 32;
constexpr int kStepsToStart = 8;
constexpr int kStepsToLookUp = 2;

bool IsWordCharacter(char letter) {
  return absl::ascii_isalnum(static_cast<unsigned char>(letter)) || letter == '_';
}

// Returns the text that `regex` matches, if it matches no other.
std::optional<std::string> LiteralText(std::string_view regex) {
  std::string text;
  for (; !regex.empty(); regex.remove_prefix(1)) {
    if (regex.starts_with("\\.")) {
      regex.remove_prefix(1);
    } else if (!IsWordCharacter(regex.front())) {
      return std::nullopt;
    }
    text += regex.front();
  }
  return text;
}

bool EndsWell(std::string_view name, size_t end, ModulePatterns::To to) {
  if (end == name.size() || to == ModulePatterns::To::kAnywhere) return true;
  return to == ModulePatterns::To::kDotOrEnd &&
         (name[end] == '.' || name.substr(0, end).ends_with('.'));
}

}  // namespace

// The patterns are written for Python, whose common syntax PCRE2 shares.
class ModulePatterns::Regex {
 public:
  static StatusOr<std::shared_ptr<const Regex>> Compile(const std::string& source, From from) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    const auto regex = std::make_shared<Regex>();
    regex->source_ = source;
    // PCRE2's own limit is for one match. A callout at each step lets all of them share a budget.
    regex->code_.reset(pcre2_compile(
        reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
        PCRE2_AUTO_CALLOUT | PCRE2_NEVER_UTF | (from == From::kStart ? PCRE2_ANCHORED : 0), &error,
        &offset, nullptr));
    if (regex->code_) {
      uint32_t captures = 0;
      pcre2_pattern_info(regex->code_.get(), PCRE2_INFO_CAPTURECOUNT, &captures);
      if (captures <= kMaxCaptures) return regex;
      return InvalidArgument("it has more than {} groups", kMaxCaptures);
    }
    std::array<PCRE2_UCHAR, 128> message{};
    pcre2_get_error_message(error, message.data(), message.size());
    return InvalidArgument("{}", reinterpret_cast<const char*>(message.data()));
  }

  StatusOr<bool> Matches(std::string_view name, MatchBudget& budget) const {
    thread_local const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
        pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    thread_local const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)>
        context(pcre2_match_context_create(nullptr), pcre2_match_context_free);
    pcre2_set_heap_limit(context.get(), kMatchHeapKib);
    pcre2_set_callout(context.get(), TakeStep, &budget);
    budget.steps -= kStepsToStart;
    const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(name.data()),
                                   name.size(), 0, 0, match.get(), context.get());
    if (result >= 0 || result == PCRE2_ERROR_NOMATCH) return result >= 0;
    return InvalidArgument("matching the pattern {:.100} takes too long", source_);
  }

 private:
  static int TakeStep(pcre2_callout_block* /*step*/, void* budget) {
    return --static_cast<MatchBudget*>(budget)->steps < 0 ? PCRE2_ERROR_MATCHLIMIT : 0;
  }

  std::string source_;
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, pcre2_code_free};
};

void ModulePatterns::AddText(std::string_view text, From from, To to, int number) {
  std::vector<Text>& uses = texts_[std::string(text)];
  const auto is_same = [&](const Text& use) { return use.from == from && use.to == to; };
  if (std::ranges::none_of(uses, is_same)) uses.push_back({from, to, number});
  std::set<size_t>& unanchored = to == To::kEnd ? suffix_sizes_ : floating_sizes_;
  (from == From::kStart ? prefix_sizes_ : unanchored).insert(text.size());
}

Status ModulePatterns::AddRegex(std::string_view regex, From from, To to, int number) {
  // Tools write a module's name as ".*name.*" or "^name$", with its dots escaped.
  absl::string_view middle(regex.data(), regex.size());
  From text_from = absl::ConsumePrefix(&middle, "^") ? From::kStart : from;
  To text_to = absl::ConsumeSuffix(&middle, "$") ? To::kEnd : to;
  if (absl::ConsumePrefix(&middle, ".*")) text_from = From::kAnywhere;
  if (absl::ConsumeSuffix(&middle, ".*")) text_to = To::kAnywhere;
  if (const std::optional<std::string> text = LiteralText({middle.data(), middle.size()})) {
    AddText(*text, text_from, text_to, number);
    return OkStatus();
  }
  if (regexes_.size() == kMaxRegexes) {
    return InvalidArgument("at most {} regular expressions are supported", kMaxRegexes);
  }
  std::string source(regex);
  if (to != To::kAnywhere) {
    source = fmt::format("(?:{}){}", regex, to == To::kEnd ? "$" : R"((?:(?<=\.)|(?=\.|$)))");
  }
  ASSIGN_OR_RETURN(std::shared_ptr<const Regex> compiled, Regex::Compile(source, from));
  regexes_.emplace_back(std::move(compiled), number);
  return OkStatus();
}

int ModulePatterns::FirstText(std::string_view name, MatchBudget& budget) const {
  int first = kNoMatch;
  const auto look_up = [&](size_t start, size_t size) {
    budget.steps -= kStepsToLookUp;
    const auto found = texts_.find(absl::string_view(name.data() + start, size));
    if (found == texts_.end()) return;
    for (const auto [from, to, number] : found->second) {
      if ((start == 0 || from == From::kAnywhere) && EndsWell(name, start + size, to)) {
        first = std::min(first, number);
      }
    }
  };
  for (const size_t size : prefix_sizes_) {
    if (size > name.size()) break;
    look_up(0, size);
  }
  for (const size_t size : suffix_sizes_) {
    if (size > name.size()) break;
    look_up(name.size() - size, size);
  }
  for (const size_t size : floating_sizes_) {
    if (size > name.size()) break;
    for (size_t start = 0; start + size <= name.size(); ++start) look_up(start, size);
  }
  return first;
}

StatusOr<int> ModulePatterns::FirstMatch(std::string_view name, MatchBudget& budget) const {
  if (budget.steps < 0) return InvalidArgument("matching the patterns takes too long");
  budget.steps -= kStepsForName;
  const int first = FirstText(name, budget);
  for (const auto& [regex, number] : regexes_) {
    if (number >= first) break;
    ASSIGN_OR_RETURN(const bool matches, regex->Matches(name, budget));
    if (matches) return number;
  }
  return first;
}

bool IsModuleName(std::string_view text) {
  return std::ranges::all_of(text, [](char each) { return each == '.' || IsWordCharacter(each); });
}

}  // namespace rekindle
