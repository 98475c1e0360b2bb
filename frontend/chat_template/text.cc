#include "frontend/chat_template/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace rekindle::jinja {
namespace {

bool StartsCharacter(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) != 0x80; }

utf8proc_category_t Category(std::string_view character) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(CodePoint(character)));
}

bool WantsUpperAfter(std::string_view character, LetterCase letter_case) {
  switch (letter_case) {
    case LetterCase::kTitleMethod: {
      const utf8proc_category_t category = Category(character);
      return category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_LT;
    }
    case LetterCase::kTitleFilter:
      return IsSpace(character) || character.find_first_of("-({[<") == 0;
    default:
      return letter_case == LetterCase::kUpper;
  }
}

}  // namespace

std::string_view FirstCharacter(std::string_view text) {
  size_t end = 1;
  while (end < text.size() && !StartsCharacter(text[end])) ++end;
  return text.substr(0, end);
}

std::string_view LastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && !StartsCharacter(text[start])) --start;
  return text.substr(start);
}

char32_t CodePoint(std::string_view character) {
  utf8proc_int32_t code_point = 0;
  utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(character.data()),
                   std::ssize(character), &code_point);
  return code_point;
}

std::string Encode(char32_t code_point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t size =
      utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

size_t CountCharacters(std::string_view text) {
  return std::count_if(text.begin(), text.end(), StartsCharacter);
}

size_t OffsetOfCharacter(std::string_view text, size_t index) {
  for (size_t offset = 0; offset < text.size(); ++offset) {
    if (StartsCharacter(text[offset]) && index-- == 0) return offset;
  }
  return text.size();
}

bool IsLineBreak(std::string_view character) {
  const char32_t c = CodePoint(character);
  return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
         c == 0x2029;
}

bool IsSpace(std::string_view character) {
  return character == "\t" || character == "\x1F" || IsLineBreak(character) ||
         Category(character) == UTF8PROC_CATEGORY_ZS;
}

bool IsPrintable(std::string_view character) {
  // In utf8proc's numbering, the separators and the control characters are the categories from ZS
  // on.
  const utf8proc_category_t category = Category(character);
  return character == " " || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string_view StripLeadingSpace(std::string_view text) {
  while (!text.empty() && IsSpace(FirstCharacter(text))) {
    text.remove_prefix(FirstCharacter(text).size());
  }
  return text;
}

std::string_view StripTrailingSpace(std::string_view text) {
  while (!text.empty() && IsSpace(LastCharacter(text))) {
    text.remove_suffix(LastCharacter(text).size());
  }
  return text;
}

size_t Find(std::string_view text, std::string_view needle) {
  if (needle.empty()) return 0;
  if (text.size() < needle.size()) return std::string_view::npos;
  const void* found = memmem(text.data(), text.size(), needle.data(), needle.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

AuthoredText ChangeCase(const Text& text, LetterCase letter_case) {
  AuthoredText changed;
  bool upper = letter_case != LetterCase::kLower;
  text.ForEachRun([&](std::string_view run, Author author) {
    while (!run.empty()) {
      const std::string_view character = FirstCharacter(run);
      run.remove_prefix(character.size());
      const auto code = static_cast<utf8proc_int32_t>(CodePoint(character));
      changed.Append(Encode(upper ? utf8proc_toupper(code) : utf8proc_tolower(code)), author);
      upper = WantsUpperAfter(character, letter_case);
    }
  });
  return changed;
}

}  // namespace rekindle::jinja
