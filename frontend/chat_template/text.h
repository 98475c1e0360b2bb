// The operations of Python's str, on UTF-8 text. Every text must be valid UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "frontend/chat_template/value.h"

namespace rekindle::jinja {

// For both of these, `text` must not be empty.
std::string_view FirstCharacter(std::string_view text);
std::string_view LastCharacter(std::string_view text);

char32_t CodePoint(std::string_view character);
std::string Encode(char32_t code_point);

size_t CountCharacters(std::string_view text);

// Returns the byte offset of the character at `index`, or the text's size if it has no such
// character.
size_t OffsetOfCharacter(std::string_view text, size_t index);

bool IsSpace(std::string_view character);
bool IsLineBreak(std::string_view character);
bool IsPrintable(std::string_view character);

// Each of these returns a view into `text`.
std::string_view StripLeadingSpace(std::string_view text);
std::string_view StripTrailingSpace(std::string_view text);

// Works like string_view::find(), but takes linear time for any needle.
size_t Find(std::string_view text, std::string_view needle);

enum class LetterCase {
  kLower,
  kUpper,
  kCapitalized,
  kTitleMethod,  // A word starts after anything but a letter.
  kTitleFilter,  // A word starts after white space, a hyphen or an opening bracket.
};

// Maps each character to exactly one character, so Unicode's special casing (ß to SS, the final
// sigma) is not applied.
AuthoredText ChangeCase(const Text& text, LetterCase letter_case);

}  // namespace rekindle::jinja
