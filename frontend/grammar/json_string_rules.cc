#include "frontend/grammar/json_string_rules.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "frontend/grammar/digit_range.h"
#include "frontend/tokenizer/unicode.h"

namespace rekindle {
namespace {

using NodeId = Grammar::NodeId;
constexpr char32_t kLastCode = 0x10FFFF;

// The characters that a string may hold unescaped, by the length of their UTF-8.
struct RawRange {
  char32_t first;
  char32_t last;
  int bytes;
};
constexpr auto kRawRanges = std::to_array<RawRange>({{' ', '!', 1},
                                                     {'#', '[', 1},
                                                     {']', 0x7F, 1},
                                                     {0x80, 0x7FF, 2},
                                                     {0x800, 0xD7FF, 3},
                                                     {0xE000, 0xFFFF, 3},
                                                     {0x10000, kLastCode, 4}});

// In JSON, a backslash followed by kEscapeLetters[i] stands for kEscaped[i].
constexpr std::u32string_view kEscaped = U"\"\\/\b\f\n\r\t";
constexpr std::string_view kEscapeLetters = "\"\\/bfnrt";

std::u32string CodePoints(std::string_view text) {
  REKINDLE_CHECK(tokenizing::IsUtf8(text));
  std::u32string codes;
  while (!text.empty()) {
    const tokenizing::Char next = tokenizing::FirstChar(text);
    codes += next.code;
    text.remove_prefix(next.size);
  }
  return codes;
}

}  // namespace

JsonStringRules::JsonStringRules(Grammar& grammar) : grammar_(grammar) {}

NodeId JsonStringRules::OfLength(LengthRange length) {
  const auto [rule, is_new] = of_length_.try_emplace({length.min, length.max});
  if (!is_new) return rule->second;
  Grammar& g = grammar_;
  const NodeId loop = g.Declare();
  const NodeId more =
      g.Call(Characters(0, kLastCode, Grammar::kReturn), g.Count(length.counter_limit(), loop));
  const uint32_t room = length.max ? *length.max : UINT32_MAX;
  g.Define(loop, g.Either(g.IfAtLeast(length.min, g.Text("\"", Grammar::kReturn)),
                          g.IfRoomForText(room, more)));
  return rule->second = loop;
}

template <typename Finish>
NodeId JsonStringRules::Trie(std::vector<std::string_view> texts, Finish finish) {
  std::ranges::sort(texts);     // UTF-8 sorts as its code points do.
  std::vector<Branch> open(1);  // The branches along the previous text, one for each prefix.
  std::u32string before;
  const auto close_down_to = [&](size_t length) {
    while (open.size() > length + 1) {
      const NodeId rest = finish(open.back());
      open.pop_back();
      const char32_t code = before[open.size() - 1];
      open.back().following += code;
      open.back().parts.push_back(Character(code, rest));
    }
  };
  for (const std::string_view text : texts) {
    if (text.size() > Grammar::kMaxNodes)
      grammar_.Text(text.substr(0, Grammar::kMaxNodes), Grammar::kReturn);
    if (grammar_.full()) return Grammar::kReturn;
    std::u32string codes = CodePoints(text);
    close_down_to(std::ranges::mismatch(codes, before).in1 - codes.begin());
    open.resize(codes.size() + 1);
    open.back().has_end = true;
    before = std::move(codes);
  }
  close_down_to(0);
  return finish(open[0]);
}

NodeId JsonStringRules::OneOf(std::vector<std::string_view> texts, NodeId next) {
  const NodeId end = grammar_.Text("\"", next);
  return Trie(std::move(texts), [&](Branch& branch) {
    if (branch.has_end) branch.parts.push_back(end);
    return grammar_.AnyOf(branch.parts);
  });
}

NodeId JsonStringRules::NoneOf(std::vector<std::string_view> texts) {
  if (texts.empty()) return OfLength({});
  return Trie(std::move(texts), [&](Branch& branch) {
    branch.parts.push_back(Leaving(branch));
    return grammar_.AnyOf(branch.parts);
  });
}

NodeId JsonStringRules::Leaving(const Branch& branch) {
  if (grammar_.full()) return Grammar::kReturn;
  const auto [rule, is_new] = leaving_.try_emplace({branch.has_end, branch.following});
  if (!is_new) return rule->second;
  const NodeId rest = OfLength({});
  std::vector<NodeId> parts;
  if (!branch.has_end) parts.push_back(grammar_.Text("\"", Grammar::kReturn));
  // A gap is a range of characters that leave the trie here. Gaps are split at the end of ASCII, so
  // that most branches share the large part for the characters above it.
  const auto add_gap = [&](char32_t first, char32_t end) {
    const char32_t cut = std::clamp<char32_t>(0x80, first, end);
    if (first < cut) parts.push_back(Characters(first, cut - 1, rest));
    if (cut < end) parts.push_back(Characters(cut, end - 1, rest));
  };
  char32_t first = 0;
  for (const char32_t code : branch.following) {
    // A gap of only surrogates has no valid character, so it is skipped.
    if (first != 0xD800 || code != 0xE000) add_gap(first, code);
    first = code + 1;
  }
  add_gap(first, kLastCode + 1);
  return rule->second = grammar_.AnyOf(parts);
}

// Matches one character. Letters, digits, underscores and spaces may not be escaped. No encoder
// escapes them, but a model that is forced to write an unexpected name might if it were allowed to.
NodeId JsonStringRules::Character(char32_t code, NodeId next) {
  const bool is_never_escaped =
      code < 0x80 && (absl::ascii_isalnum(code) || code == '_' || code == ' ');
  if (is_never_escaped) return grammar_.Bytes(code, code, next);
  return grammar_.Call(Characters(code, code, Grammar::kReturn), next);
}

NodeId JsonStringRules::Characters(char32_t first, char32_t last, NodeId next) {
  if (grammar_.full()) return Grammar::kReturn;
  const auto [part, is_new] = characters_.try_emplace({first, last, next});
  if (!is_new) return part->second;
  std::vector<NodeId> spellings;
  for (const RawRange& raw : kRawRanges) {
    if (first > raw.last || last < raw.first) continue;
    spellings.push_back(
        Utf8(std::max(first, raw.first), std::min(last, raw.last), raw.bytes, next));
  }
  std::vector<NodeId> codes;
  if (first <= 0xD7FF) codes.push_back(Hex(first, std::min<char32_t>(last, 0xD7FF), next));
  if (first <= 0xFFFF && last >= 0xE000) {
    codes.push_back(Hex(std::max<char32_t>(first, 0xE000), std::min<char32_t>(last, 0xFFFF), next));
  }
  if (last > 0xFFFF) codes.push_back(SurrogatePair(std::max<char32_t>(first, 0x10000), last, next));
  std::vector escapes = {grammar_.Text("u", grammar_.AnyOf(codes))};
  for (size_t i = 0; i < kEscaped.size(); ++i) {
    if (kEscaped[i] < first || kEscaped[i] > last) continue;
    escapes.push_back(grammar_.Text(kEscapeLetters.substr(i, 1), next));
  }
  spellings.push_back(grammar_.Text("\\", grammar_.AnyOf(escapes)));
  return part->second = grammar_.AnyOf(spellings);
}

NodeId JsonStringRules::Utf8(char32_t first, char32_t last, int bytes, NodeId next) {
  constexpr std::array<int, 5> kLeadBits = {0, 0, 0xC0, 0xE0, 0xF0};
  const auto spell = [&](int place, int low, int high, NodeId rest) {
    const int bits = place == bytes - 1 ? kLeadBits[bytes] : 0x80;
    return grammar_.Bytes(bits | low, bits | high, rest);
  };
  return AddDigitRange(grammar_, first, last, bytes, 64, spell, next);
}

NodeId JsonStringRules::Hex(char32_t first, char32_t last, NodeId next) {
  const auto spell = [&](int /*place*/, int low, int high, NodeId rest) {
    std::vector<NodeId> parts;
    if (low < 10) parts.push_back(grammar_.Bytes('0' + low, '0' + std::min(high, 9), rest));
    for (const char ten : {'a', 'A'}) {
      if (high < 10) break;
      parts.push_back(grammar_.Bytes(ten + std::max(low, 10) - 10, ten + high - 10, rest));
    }
    return grammar_.AnyOf(parts);
  };
  return AddDigitRange(grammar_, first, last, 4, 16, spell, next);
}

// Treats a surrogate pair as a two-digit number in base 1,024. The part begins after the first
// "\u".
NodeId JsonStringRules::SurrogatePair(char32_t first, char32_t last, NodeId next) {
  const auto spell = [&](int place, int low, int high, NodeId rest) {
    if (place == 1) return Hex(0xD800 + low, 0xD800 + high, rest);
    return grammar_.Text("\\u", Hex(0xDC00 + low, 0xDC00 + high, rest));
  };
  return AddDigitRange(grammar_, first - 0x10000, last - 0x10000, 2, 1024, spell, next);
}

}  // namespace rekindle
