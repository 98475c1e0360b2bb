#include "frontend/tokenizer/pre_tokenizer.h"

#include <utility>

#include "frontend/tokenizer/unicode.h"

namespace rekindle::tokenizing {
namespace {

// Returns whether a stretch of text joins the piece before it instead of starting a new one. The
// flags say whether the previous stretch and this one are matches of the pattern.
bool Joins(Split::Behavior behavior, bool previous_matched, bool matched) {
  switch (behavior) {
    case Split::Behavior::kContiguous:
      return matched == previous_matched;
    case Split::Behavior::kMergedWithPrevious:
      return matched && !previous_matched;
    case Split::Behavior::kMergedWithNext:
      return previous_matched && !matched;
    default:
      return false;
  }
}

void AppendMarked(const MarkSpaces& step, std::string_view text, bool first, std::string& out) {
  const bool wanted = step.scheme == MarkSpaces::Scheme::kAlways ||
                      (step.scheme == MarkSpaces::Scheme::kFirst && first);
  if (wanted && !text.starts_with(' ') && !text.starts_with(step.mark)) out += step.mark;
  AppendReplacing(text, " ", step.mark, out);
}

}  // namespace

std::string Normalize(const std::vector<NormalizerStep>& steps, std::string_view text,
                      bool continues) {
  std::string result(text);
  for (const NormalizerStep& step : steps) {
    if (const auto* prepend = std::get_if<Prepend>(&step)) {
      if (!result.empty() && !continues) result.insert(0, prepend->prefix);
    } else if (const auto* replace = std::get_if<Replace>(&step)) {
      const std::string before = std::exchange(result, {});
      AppendReplacing(before, replace->from, replace->to, result);
    } else {
      result = ToNfc(result);
    }
  }
  return result;
}

Status PreTokenizer::RunFrom(size_t step, std::string_view text, bool first) {
  if (text.empty()) return OkStatus();
  for (; step < steps_.size(); ++step) {
    if (std::holds_alternative<Split>(steps_[step])) return RunSplit(step, text, first);
    std::string& buffer = buffers_[step];
    buffer.clear();
    if (const auto* mark = std::get_if<MarkSpaces>(&steps_[step])) {
      AppendMarked(*mark, text, first, buffer);
    } else {
      AppendByteSpelling(text, buffer);
    }
    text = buffer;
  }
  on_word_(text);
  return OkStatus();
}

Status PreTokenizer::RunSplit(size_t step, std::string_view text, bool first) {
  const auto& split = std::get<Split>(steps_[step]);
  size_t begin = 0;  // The piece being gathered is [begin, end).
  size_t end = 0;
  bool last_matched = false;
  const auto pass_on = [&]() -> Status {
    const size_t from = std::exchange(begin, end);
    if (split.behavior == Split::Behavior::kRemoved && last_matched) return OkStatus();
    return RunFrom(step + 1, text.substr(from, end - from), first && from == 0);
  };
  const auto take = [&](size_t until, bool matched) -> Status {
    if (until == end) return OkStatus();
    if (!Joins(split.behavior, last_matched, matched)) RETURN_IF_ERROR(pass_on());
    end = until;
    last_matched = matched;
    return OkStatus();
  };
  while (end < text.size()) {
    ASSIGN_OR_RETURN(const Pattern::Match match, split.pattern.Find(text, end));
    RETURN_IF_ERROR(take(match.begin, split.invert));
    RETURN_IF_ERROR(take(match.end, !split.invert));
  }
  return pass_on();
}

}  // namespace rekindle::tokenizing
