#include "frontend/chat_template/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "frontend/chat_template/text.h"
#include "frontend/tokenizer/unicode.h"

namespace rekindle::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

bool IsNameByte(char byte) { return absl::ascii_isalnum(byte) || byte == '_'; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  StatusOr<std::vector<Token>> Run() && {
    while (!rest_.empty()) {
      const Status status = ReadTextAndTag();
      if (!status.ok()) return WithContext(status, fmt::format("line {}", line_));
    }
    Emit(Token::Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  char At(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::count(taken.begin(), taken.end(), '\n'));
    return taken;
  }

  bool Accept(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    Take(prefix.size());
    return true;
  }

  void SkipSpace() { Take(rest_.size() - StripLeadingSpace(rest_).size()); }

  void Emit(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  Status ReadTextAndTag() {
    size_t start = rest_.find('{');
    while (start != kNotFound && std::string_view("{%#").find(At(start + 1)) == kNotFound) {
      start = rest_.find('{', start + 1);
    }
    const std::string_view text = start == kNotFound ? rest_ : TextBeforeTag(start);
    if (!text.empty()) Emit(Token::Kind::kText, text);
    Take(start);
    if (rest_.empty()) return OkStatus();

    const std::string_view opener = Take(2);
    if (!Accept("-")) Accept("+");
    if (opener == "{#") return SkipComment();
    Emit(Token::Kind::kSymbol, opener);
    return ReadTag(opener == "{{" ? "}}" : "%}");
  }

  std::string_view TextBeforeTag(size_t start) const {
    const std::string_view text = rest_.substr(0, start);
    if (At(start + 2) == '-') return StripTrailingSpace(text);
    if (At(start + 2) == '+' || At(start + 1) == '{') return text;
    // Jinja's lstrip_blocks option removes the indentation before a statement or a comment.
    const size_t line_start = text.rfind('\n') + 1;
    const size_t offset = source_.size() - rest_.size() + line_start;
    const bool starts_line = offset == 0 || source_[offset - 1] == '\n';
    const bool indented = starts_line && StripLeadingSpace(text.substr(line_start)).empty();
    return indented ? text.substr(0, line_start) : text;
  }

  // Takes the end of a tag if it comes next, along with the white space that the tag removes.
  bool AcceptCloser(std::string_view closer) {
    const bool is_output = closer == "}}";
    const bool has_sign = At(0) == '-' || (At(0) == '+' && !is_output);
    if (!rest_.substr(has_sign ? 1 : 0).starts_with(closer)) return false;
    const char sign = Take(has_sign ? 3 : 2)[0];
    if (sign == '-') SkipSpace();
    if (!has_sign && !is_output) Accept("\n");  // This is Jinja's trim_blocks option.
    return true;
  }

  Status SkipComment() {
    const size_t end = rest_.find("#}");
    if (end == kNotFound) return InvalidArgument("a comment is not closed");
    Take(end == 0 ? 0 : end - 1);
    if (!AcceptCloser("#}")) {
      Take(1);
      AcceptCloser("#}");
    }
    return OkStatus();
  }

  Status ReadTag(std::string_view closer) {
    int open_braces = 0;  // Within a dict, }} does not end the tag.
    for (SkipSpace(); !rest_.empty(); SkipSpace()) {
      if (const int line = line_; open_braces <= 0 && AcceptCloser(closer)) {
        tokens_.push_back({Token::Kind::kSymbol, std::string(closer), line});
        return OkStatus();
      }
      if (At(0) == '{') ++open_braces;
      if (At(0) == '}') --open_braces;
      RETURN_IF_ERROR(ReadToken());
    }
    return InvalidArgument("expected '{}' before the end", closer);
  }

  Status ReadToken() {
    if (At(0) == '\'' || At(0) == '"') return ReadString();
    if (absl::ascii_isdigit(At(0))) return ReadNumber();
    if (IsNameByte(At(0))) {
      size_t size = 1;
      while (IsNameByte(At(size))) ++size;
      Emit(Token::Kind::kName, Take(size));
      return OkStatus();
    }
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (Accept(pair)) {
        Emit(Token::Kind::kSymbol, pair);
        return OkStatus();
      }
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(At(0)) == kNotFound) {
      return InvalidArgument("unexpected character '{}'", FirstCharacter(rest_));
    }
    Emit(Token::Kind::kSymbol, Take(1));
    return OkStatus();
  }

  size_t EndOfDigits(size_t offset) const {
    while (absl::ascii_isdigit(At(offset)) || At(offset) == '_') ++offset;
    return offset;
  }

  Status ReadNumber() {
    const size_t whole = EndOfDigits(0);
    size_t size = whole;
    // After a dot there is no fraction: `rows.0.1` has the two indices 0 and 1.
    if (tokens_.back().kind != Token::Kind::kSymbol || tokens_.back().text != ".") {
      if (At(size) == '.' && absl::ascii_isdigit(At(size + 1))) size = EndOfDigits(size + 1);
      const size_t exponent = size + (At(size + 1) == '-' || At(size + 1) == '+' ? 2 : 1);
      if (absl::ascii_tolower(At(size)) == 'e' && absl::ascii_isdigit(At(exponent))) {
        size = EndOfDigits(exponent);
      }
    }
    if (size == 1 && At(0) == '0' && std::string_view("bBoOxX").find(At(1)) != kNotFound) {
      return Unimplemented("a number that starts with '{}' is not supported", rest_.substr(0, 2));
    }
    Emit(size == whole ? Token::Kind::kInteger : Token::Kind::kReal, Take(size));
    std::erase(tokens_.back().text, '_');
    return OkStatus();
  }

  Status ReadString() {
    const int line = line_;
    const std::string_view quote = Take(1);
    std::string text;
    while (!Accept(quote)) {
      if (rest_.empty()) {
        line_ = line;
        return InvalidArgument("a string is not closed");
      }
      if (Accept("\\")) {
        ASSIGN_OR_RETURN(const std::string character, ReadEscape());
        text += character;
      } else {
        text += Take(1);
      }
    }
    tokens_.push_back({Token::Kind::kString, std::move(text), line});
    return OkStatus();
  }

  // Reads one of Python's string escapes, whose backslash has already been taken.
  StatusOr<std::string> ReadEscape() {
    if (Accept("\n")) return "";
    if (const size_t named = std::string_view("\\'\"abfnrtv").find(At(0)); named != kNotFound) {
      Take(1);
      return std::string(1, "\\'\"\a\b\f\n\r\t\v"[named]);
    }
    if (Accept("x")) return ReadCodePoint(2, 16);
    if (Accept("u")) return ReadCodePoint(4, 16);
    if (Accept("U")) return ReadCodePoint(8, 16);
    if (At(0) >= '0' && At(0) <= '7') {
      return ReadCodePoint(std::min<size_t>(3, rest_.find_first_not_of("01234567")), 8);
    }
    if (At(0) == 'N' || !absl::ascii_isascii(At(0))) {
      return Unimplemented("the escape '\\{}' is not supported", FirstCharacter(rest_));
    }
    return "\\";
  }

  StatusOr<std::string> ReadCodePoint(size_t size, int base) {
    const std::string_view digits = Take(size);
    uint32_t code_point = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code_point, base).ptr;
    std::string character = Encode(code_point);
    if (end != digits.end() || character.empty() || !tokenizing::IsUtf8(character)) {
      return InvalidArgument("an escape in a string is not that of a character");
    }
    return character;
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

StatusOr<std::vector<Token>> Tokenize(std::string_view source) {
  if (!tokenizing::IsUtf8(source)) return InvalidArgument("the template is not valid UTF-8");
  // As in Jinja, every kind of line end becomes \n, and one that ends the template is dropped.
  std::string normal =
      absl::StrReplaceAll({source.data(), source.size()}, {{"\r\n", "\n"}, {"\r", "\n"}});
  if (normal.ends_with('\n')) normal.pop_back();
  return Lexer(normal).Run();
}

}  // namespace rekindle::jinja
