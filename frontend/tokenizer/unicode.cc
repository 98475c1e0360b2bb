#include "frontend/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace rekindle::tokenizing {
namespace {

bool IsAscii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }
bool IsContinuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

void AppendChar(int32_t code, std::string& out) {
  std::array<uint8_t, 4> bytes{};
  out.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
}

// The byte-level alphabet. A byte that is printable in Latin-1 stands for itself. The other 68
// bytes are given the characters from U+0100 on, in order.
struct ByteAlphabet {
  constexpr ByteAlphabet() {
    byte_of.fill(-1);
    int16_t next = 0x100;
    for (int16_t byte = 0; byte < 0x100; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      code_of[byte] = printable ? byte : next++;
      byte_of[code_of[byte]] = byte;
    }
  }
  std::array<int16_t, 0x100> code_of{};
  std::array<int16_t, 0x100 + 68> byte_of{};
};
constexpr ByteAlphabet kAlphabet;

struct CodeRange {
  char32_t first;
  char32_t last;
};

// These combining marks were added in Unicode 10 to 15. `tokenizers` normalises by the tables of
// Unicode 9, so it leaves them alone.
constexpr auto kNewerMarks = std::to_array<CodeRange>({
    {0x7FD, 0x7FD},     {0x898, 0x89F},     {0x8CA, 0x8D3},     {0x9FE, 0x9FE},
    {0xC3C, 0xC3C},     {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x1715, 0x1715},
    {0x1ABF, 0x1ACE},   {0x1DF6, 0x1DFA},   {0xA82C, 0xA82C},   {0x10D24, 0x10D27},
    {0x10EAB, 0x10EAC}, {0x10EFD, 0x10EFF}, {0x10F46, 0x10F50}, {0x10F82, 0x10F85},
    {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x1145E, 0x1145E}, {0x11839, 0x1183A},
    {0x11930, 0x11943}, {0x119E0, 0x119E0}, {0x11A34, 0x11A34}, {0x11A47, 0x11A47},
    {0x11A99, 0x11A99}, {0x11D42, 0x11D45}, {0x11D97, 0x11D97}, {0x11F41, 0x11F42},
    {0x16FF0, 0x16FF1}, {0x1E08F, 0x1E08F}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE},
    {0x1E2EC, 0x1E2EF}, {0x1E4EC, 0x1E4EF},
});

// Returns whether normalisation must leave the character unchanged, in place and uncombined.
bool IsOpaqueToNfc(char32_t code) {
  if (code == 0x11A7) return true;  // utf8proc 2.8 swallows this vowel after a Hangul syllable.
  const auto* range = std::ranges::lower_bound(kNewerMarks, code, {}, &CodeRange::last);
  return range != kNewerMarks.end() && range->first <= code;
}

constexpr auto kNfc = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

void AppendDecomposed(char32_t code, std::vector<int32_t>& codes) {
  std::array<int32_t, 4> parts{};  // No canonical decomposition has more than four characters.
  const auto count = utf8proc_decompose_char(static_cast<int32_t>(code), parts.data(), parts.size(),
                                             kNfc, nullptr);
  codes.insert(codes.end(), parts.begin(), parts.begin() + count);
}

// Puts each run of combining marks in canonical order. utf8proc can do that too, but takes time
// quadratic in the length of a run.
void OrderMarks(std::vector<int32_t>& codes) {
  const auto rank = [](int32_t code) { return utf8proc_get_property(code)->combining_class; };
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::find_if(run, codes.end(), [&](int32_t code) { return rank(code) == 0; });
    if (end - run > 1) {
      std::stable_sort(run, end, [&](int32_t a, int32_t b) { return rank(a) < rank(b); });
    }
    run = end == codes.end() ? end : end + 1;
  }
}

// Composes the decomposed `codes`, appends the result to `out`, and clears `codes`.
void Compose(std::vector<int32_t>& codes, std::string& out) {
  if (codes.empty()) return;
  OrderMarks(codes);
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), kNfc));
  for (const int32_t code : codes) AppendChar(code, out);
  codes.clear();
}

}  // namespace

Char LastChar(std::string_view text) {
  size_t start = text.size() - 1;
  while (IsContinuation(text[start])) --start;
  return FirstChar(text.substr(start));
}

size_t ValidUtf8Size(std::string_view bytes) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  const auto size = std::ssize(bytes);
  utf8proc_ssize_t at = 0;
  while (at < size) {
    int32_t code = 0;
    const auto step = IsAscii(bytes[at]) ? 1 : utf8proc_iterate(data + at, size - at, &code);
    if (step < 0) break;
    at += step;
  }
  return at;
}

size_t UnfinishedCharSize(std::string_view bytes) {
  // A prefix starts a character if some continuation bytes complete it. Two fillers are enough to
  // try: only a character's second byte has a narrowed range, and that includes 0x80 or 0xBF.
  for (size_t size = std::min<size_t>(bytes.size(), 3); size > 0; --size) {
    for (const char filler : {'\x80', '\xBF'}) {
      if (ValidUtf8Size(std::string(bytes.substr(0, size)).append(3, filler)) > size) return size;
    }
  }
  return 0;
}

bool IsSpace(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool IsWordChar(char32_t code) {
  const auto in = [code](char32_t first, char32_t last) { return code >= first && code <= last; };
  const bool joiner = in(0x200C, 0x200D);
  const bool enclosed_letter =
      in(0x24B6, 0x24E9) || in(0x1F130, 0x1F149) || in(0x1F150, 0x1F169) || in(0x1F170, 0x1F189);
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || joiner || enclosed_letter;
}

std::string ToNfc(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  std::vector<int32_t> codes;
  while (!text.empty()) {
    // An ASCII character never combines with what comes before it. So in a run of ASCII only the
    // last character can change, and the others are copied.
    const size_t ascii = std::find_if_not(text.begin(), text.end(), IsAscii) - text.begin();
    if (ascii > 0) {
      Compose(codes, out);
      out += text.substr(0, ascii - 1);
      text.remove_prefix(ascii - 1);
    }
    const Char next = FirstChar(text);
    if (IsOpaqueToNfc(next.code)) {
      Compose(codes, out);
      out += text.substr(0, next.size);
    } else {
      AppendDecomposed(next.code, codes);
    }
    text.remove_prefix(next.size);
  }
  Compose(codes, out);
  return out;
}

void AppendReplacing(std::string_view text, std::string_view from, std::string_view to,
                     std::string& out) {
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    out.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  out += text;
}

void AppendByteSpelling(std::string_view bytes, std::string& out) {
  for (const char byte : bytes) {
    const int code = kAlphabet.code_of[static_cast<unsigned char>(byte)];
    if (code < 0x80) {
      out += byte;
    } else {
      out += static_cast<char>(0xC0 | code >> 6);
      out += static_cast<char>(0x80 | (code & 0x3F));
    }
  }
}

std::string SpelledBytes(std::string_view spelling) {
  std::string bytes;
  for (std::string_view rest = spelling; !rest.empty();) {
    const Char next = FirstChar(rest);
    if (next.code >= kAlphabet.byte_of.size() || kAlphabet.byte_of[next.code] < 0) {
      return std::string(spelling);
    }
    bytes += static_cast<char>(kAlphabet.byte_of[next.code]);
    rest.remove_prefix(next.size);
  }
  return bytes;
}

}  // namespace rekindle::tokenizing
