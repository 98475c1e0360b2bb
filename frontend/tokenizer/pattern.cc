#include "frontend/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <string>

#include "frontend/tokenizer/unicode.h"

namespace rekindle::tokenizing {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// Rewrites an Oniguruma pattern for PCRE2. It accepts only syntax that is known to mean the same in
// both.
class Translator {
 public:
  explicit Translator(std::string_view regex) : rest_(regex) {}

  StatusOr<std::string> Run() {
    while (!rest_.empty()) RETURN_IF_ERROR(Step());
    return out_;
  }

 private:
  Status Step() {
    if (rest_[0] == '\\') return Escape();
    if (in_class_) return ClassMember();
    if (rest_[0] == '[') return OpenClass();
    if (rest_[0] == '{') return Interval();
    if (rest_.starts_with("(?i:")) return CaselessGroup();
    if (rest_.starts_with("(?") || rest_.starts_with("(*")) return GroupWithOptions();
    return Copy(1);
  }

  Status Escape() {
    if (rest_.size() < 2) return Refuse(1);
    const char kind = rest_[1];
    // PCRE2's \s includes U+180E and Oniguruma's does not, so the class is spelled out.
    const std::string spaces = R"(\t-\r \x{85}\x{A0}\x{1680}\x{2000}-\x{200A})"
                               R"(\x{2028}\x{2029}\x{202F}\x{205F}\x{3000})";
    if (kind == 's') return Rewrite(2, in_class_ ? spaces : "[" + spaces + "]");
    if (kind == 'S' && !in_class_) return Rewrite(2, "[^" + spaces + "]");
    if (kind == 'p' || kind == 'P') return Property();
    const bool same = std::string_view("dDfnrt ").find(kind) != kNowhere ||
                      std::ispunct(static_cast<unsigned char>(kind)) != 0;
    return same ? Copy(2) : Refuse(1 + FirstChar(rest_.substr(1)).size);
  }

  // Accepts only general categories. Given the name of a script, PCRE2 also matches the characters
  // that the script shares with others, which Oniguruma does not.
  Status Property() {
    const size_t size = SizeThrough('}');
    const bool category = (size == 5 || size == 6) && rest_[2] == '{' &&
                          std::string_view("CLMNPSZ").find(rest_[3]) != kNowhere;
    return category ? Copy(size) : Refuse(size);
  }

  Status OpenClass() {
    const size_t size = rest_.starts_with("[^") ? 2 : 1;
    in_class_ = true;
    return rest_.substr(size).starts_with(']') ? Refuse(size + 1) : Copy(size);
  }

  // Refuses nested classes and intersections, which only Oniguruma understands.
  Status ClassMember() {
    if (rest_[0] == '[') return Refuse(SizeThrough(']'));
    if (rest_.starts_with("&&")) return Refuse(2);
    in_class_ = rest_[0] != ']';
    return Copy(1);
  }

  // Oniguruma reads {,n} as {0,n}, and a + or ? after an interval as a further repeat.
  Status Interval() {
    const size_t size = SizeThrough('}');
    if (rest_.starts_with("{,")) return Refuse(size);
    const std::string_view after = rest_.substr(size);
    return after.starts_with('+') || after.starts_with('?') ? Refuse(size + 1) : Copy(1);
  }

  // Oniguruma folds "ß" to "ss" and ligatures to their letters; PCRE2 folds single characters.
  Status CaselessGroup() {
    const size_t size = SizeThrough(')');
    const std::string_view body = rest_.substr(4, size - 4);
    bool same = body.find_first_not_of("abcdefghijklmnopqrstuvwxyz'|)") == kNowhere;
    for (const char* folded : {"ss", "st", "ff", "fi", "fl"}) same &= body.find(folded) == kNowhere;
    return same ? Copy(size) : Refuse(size);
  }

  Status GroupWithOptions() {
    for (const std::string_view same : {"(?:", "(?=", "(?!", "(?>", "(?<=", "(?<!"}) {
      if (rest_.starts_with(same)) return Copy(same.size());
    }
    return Refuse(SizeThrough(')'));
  }

  size_t SizeThrough(char last) const { return std::min(rest_.find(last), rest_.size() - 1) + 1; }

  Status Copy(size_t size) { return Rewrite(size, rest_.substr(0, size)); }

  Status Rewrite(size_t size, std::string_view replacement) {
    out_ += replacement;
    rest_.remove_prefix(size);
    return OkStatus();
  }

  Status Refuse(size_t size) const {
    return Unimplemented("`{}` in a pattern is not supported", rest_.substr(0, size));
  }

  std::string_view rest_;
  std::string out_;
  bool in_class_ = false;
};

std::string ErrorText(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// The PCRE2 buffers that one thread needs for matching.
struct Matcher {
  Matcher() {
    REKINDLE_CHECK(data != nullptr && context != nullptr);
    pcre2_jit_stack_assign(context, nullptr, stack);
  }
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher() {
    pcre2_match_data_free(data);
    pcre2_match_context_free(context);
    pcre2_jit_stack_free(stack);
  }

  pcre2_match_data* data = pcre2_match_data_create(1, nullptr);
  pcre2_match_context* context = pcre2_match_context_create(nullptr);
  // This only reserves address space. It is touched only by patterns that repeat a group, which the
  // usual patterns do not.
  pcre2_jit_stack* stack = pcre2_jit_stack_create(32 << 10, 64 << 20, nullptr);
};

// Returns PCRE2's limit on backtracking. The limit grows with the text, so only a pattern that
// takes more than linear time can reach it.
uint32_t MatchLimit(size_t text_size) {
  return std::min<size_t>(1'000'000 + 64 * text_size, UINT32_MAX);
}

}  // namespace

StatusOr<Pattern> Pattern::FromRegex(std::string_view regex) {
  ASSIGN_OR_RETURN(const std::string source, Translator(regex).Run());
  return Compile(source, PCRE2_UCP | PCRE2_MULTILINE);
}

StatusOr<Pattern> Pattern::FromLiteral(std::string_view text) {
  return Compile(text, PCRE2_LITERAL);
}

StatusOr<Pattern> Pattern::Compile(std::string_view source, unsigned options) {
  int error = 0;
  size_t offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                   options | PCRE2_UTF, &error, &offset, nullptr);
  if (code == nullptr) return InvalidArgument("the pattern is invalid: {}", ErrorText(error));
  Pattern pattern;
  pattern.code_.reset(code, pcre2_code_free);
  uint32_t matches_empty = 0;
  pcre2_pattern_info(code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) return Unimplemented("the pattern can match the empty string");
  // Where executable memory is forbidden this fails, and pcre2_match interprets the pattern.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return pattern;
}

StatusOr<Pattern::Match> Pattern::Find(std::string_view text, size_t from) const {
  thread_local const Matcher matcher;
  pcre2_set_match_limit(matcher.context, MatchLimit(text.size() - from));
  // PCRE2 would otherwise check the whole text's encoding again for every match.
  const int result =
      pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                  PCRE2_NO_UTF_CHECK, matcher.data, matcher.context);
  if (result == PCRE2_ERROR_NOMATCH) return Match{text.size(), text.size()};
  if (result < 0) {
    return InvalidArgument("the tokenizer's pattern cannot split this text: {}", ErrorText(result));
  }
  const size_t* bounds = pcre2_get_ovector_pointer(matcher.data);
  return Match{bounds[0], bounds[1]};
}

}  // namespace rekindle::tokenizing
