// UTF-8 and Unicode helpers that agree with Hugging Face's `tokenizers`. Each text must be valid
// UTF-8 unless its function says otherwise.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace rekindle::tokenizing {

struct Char {
  char32_t code;
  size_t size;  // The length of its UTF-8, in bytes.
};

// `text` must not be empty.
inline Char FirstChar(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  char32_t code = lead & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i) code = code << 6 | (static_cast<unsigned char>(text[i]) & 0x3F);
  return {code, size};
}
Char LastChar(std::string_view text);

// Returns the length of the longest prefix of `bytes` that is valid UTF-8. It accepts any bytes.
size_t ValidUtf8Size(std::string_view bytes);
inline bool IsUtf8(std::string_view bytes) { return ValidUtf8Size(bytes) == bytes.size(); }

// `bytes` must not start with a whole character. Returns how many of its first bytes could be the
// start of one.
size_t UnfinishedCharSize(std::string_view bytes);

// These match `\s` and `\w` of Rust's regular expressions, which `tokenizers` uses.
bool IsSpace(char32_t code);
bool IsWordChar(char32_t code);

std::string ToNfc(std::string_view text);

// Appends `text` to `out` with every `from`, which must not be empty, replaced by `to`.
void AppendReplacing(std::string_view text, std::string_view from, std::string_view to,
                     std::string& out);

// Appends `bytes` in the alphabet of byte-level vocabularies, which spell each byte as one
// printable character. For example, a space is "Ġ".
void AppendByteSpelling(std::string_view bytes, std::string& out);

// Undoes AppendByteSpelling(). A spelling that has a character outside that alphabet, as an added
// token may, is returned unchanged.
std::string SpelledBytes(std::string_view spelling);

}  // namespace rekindle::tokenizing
