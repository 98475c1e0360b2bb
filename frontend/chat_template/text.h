// What Python's str does, on UTF-8. All but IsUtf8 need valid UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "frontend/chat_template/value.h"

namespace rekindle::jinja {

// Both need a text that is not empty.
std::string_view FirstCharacter(std::string_view text);
std::string_view LastCharacter(std::string_view text);

char32_t CodePoint(std::string_view character);
std::string Encode(char32_t code_point);

size_t CountCharacters(std::string_view text);

// Where the character of that index starts, or the text's size if there are fewer.
size_t OffsetOfCharacter(std::string_view text, size_t index);

bool IsSpace(std::string_view character);
bool IsLineBreak(std::string_view character);
bool IsPrintable(std::string_view character);

// Each returns a part of `text`.
std::string_view StripLeadingSpace(std::string_view text);
std::string_view StripTrailingSpace(std::string_view text);

// As string_view::find, but in linear time whatever the needle.
size_t Find(std::string_view text, std::string_view needle);

enum class LetterCase {
  kLower,
  kUpper,
  kCapitalized,
  kTitleMethod,  // A word starts after anything but a letter.
  kTitleFilter,  // A word starts after white space, a hyphen or an opening bracket.
};

// Maps one character to one, so it lacks Unicode's special casing (ß to SS, final sigma).
AuthoredText ChangeCase(const Text& text, LetterCase letter_case);

}  // namespace rekindle::jinja
