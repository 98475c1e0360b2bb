#include "frontend/chat_template/printer.h"

#include <cmath>

#include "frontend/chat_template/operators.h"
#include "frontend/chat_template/text.h"

namespace rekindle::jinja {
namespace {

std::string RealToString(double real) {
  if (std::isnan(real)) return "nan";
  // fmt picks the same digits as Python, and switches to an exponent at the same magnitudes.
  std::string text = fmt::format("{}", real);
  if (text.find_first_of(".ei") == std::string::npos) text += ".0";
  return text;
}

// Returns the escape that JSON needs for the character, or an empty string if it needs none.
std::string JsonEscape(std::string_view character, bool ensure_ascii) {
  const size_t named = std::string_view("\"\\\b\f\n\r\t").find(character[0]);
  if (named != std::string_view::npos) return {'\\', "\"\\bfnrt"[named]};
  const uint32_t c = CodePoint(character);
  if (c >= ' ' && (c <= '~' || !ensure_ascii)) return "";
  if (c <= 0xFFFF) return fmt::format("\\u{:04x}", c);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((c - 0x10000) >> 10), 0xDC00 + (c & 0x3FF));
}

// Returns the escape that repr() needs for the character, or an empty string if it needs none.
std::string PythonEscape(std::string_view character, char quote) {
  if (character[0] == quote) return {'\\', quote};
  const size_t named = std::string_view("\\\n\r\t").find(character[0]);
  if (named != std::string_view::npos) return {'\\', "\\nrt"[named]};
  if (IsPrintable(character)) return "";
  const uint32_t c = CodePoint(character);
  if (c <= 0xFF) return fmt::format("\\x{:02x}", c);
  return c <= 0xFFFF ? fmt::format("\\u{:04x}", c) : fmt::format("\\U{:08x}", c);
}

// Writes json.dumps(value) or repr(value). The two differ mainly in how they write scalars.
class Printer {
 public:
  Printer(Heap& heap, bool json, const JsonStyle& style)
      : heap_(heap), json_(json), style_(style) {}

  StatusOr<Text> Print(const Value& value) && {
    RETURN_IF_ERROR(Write(value));
    return heap_.NewText(std::move(out_));
  }

 private:
  Status Put(const Text& text) { return heap_.Append(out_, text); }
  // Use this only for punctuation, numbers and constants, because it attributes them to the
  // template.
  Status Put(std::string_view syntax) { return Put(Text{syntax}); }

  Status Write(const Value& value) {
    const Heap::Level level(heap_);
    RETURN_IF_ERROR(heap_.Step());
    if (const auto* text = value.as<Text>()) return WriteText(*text);
    if (const auto* dict = value.pointer<const Dict>()) return WriteDict(*dict);
    if (const auto* list = value.as<List>()) {
      if (list->type == List::Type::kList) return WriteItems("[", *list, "]");
      if (list->type == List::Type::kTuple) {
        return json_ ? WriteItems("[", *list, "]")
                     : WriteItems("(", *list, list->size == 1 ? ",)" : ")");
      }
      if (list->is_dict_view() && !json_) {
        return WriteItems(fmt::format("{}([", value.type_name()), *list, "])");
      }
    }
    return WriteScalar(value);
  }

  Status WriteScalar(const Value& value) {
    if (value.is<None>()) return Put(json_ ? "null" : "None");
    if (value.is<bool>() && value.truthy()) return Put(json_ ? "true" : "True");
    if (value.is<bool>()) return Put(json_ ? "false" : "False");
    if (const auto* whole = value.as<int64_t>()) return Put(std::to_string(*whole));
    if (const auto* large = value.as<uint64_t>()) return Put(std::to_string(*large));
    if (const auto* real = value.as<double>()) {
      if (!json_ || std::isfinite(*real)) return Put(RealToString(*real));
      if (std::isnan(*real)) return Put("NaN");
      return Put(*real < 0 ? "-Infinity" : "Infinity");
    }
    if (value.is<Undefined>() && !json_) return Put("Undefined");
    return WrongType(value, json_ ? "something that JSON can hold" : "something to print");
  }

  Status WriteText(const Text& source) {
    const std::string_view text = source.view;
    RETURN_IF_ERROR(heap_.Scan(text.size()));
    const auto has = [&](char c) { return text.find(c) != std::string_view::npos; };
    const char quote = json_ || (has('\'') && !has('"')) ? '"' : '\'';
    RETURN_IF_ERROR(Put(std::string_view(&quote, 1)));
    size_t written = 0;
    for (size_t offset = 0; offset < text.size();) {
      const std::string_view character = FirstCharacter(text.substr(offset));
      const std::string escape =
          json_ ? JsonEscape(character, style_.ensure_ascii) : PythonEscape(character, quote);
      if (!escape.empty()) {
        RETURN_IF_ERROR(Put(source.Part(text.substr(written, offset - written))));
        RETURN_IF_ERROR(Put(source.Part(character).ReplacedBy(escape)));
        written = offset + character.size();
      }
      offset += character.size();
    }
    RETURN_IF_ERROR(Put(source.Part(text.substr(written))));
    return Put(std::string_view(&quote, 1));
  }

  Status WriteItems(std::string_view open, const List& list, std::string_view close) {
    RETURN_IF_ERROR(Put(open));
    for (size_t i = 0; i < list.size; ++i) {
      RETURN_IF_ERROR(StartMember(i));
      RETURN_IF_ERROR(Write(list.data[i]));
    }
    return Close(list.size, close);
  }

  Status WriteDict(const Dict& dict) {
    std::vector<Dict::Entry> sorted;
    if (style_.sort_keys) {
      sorted = dict.entries();
      RETURN_IF_ERROR(SortByKey(heap_, sorted, /*reverse=*/false));
    }
    RETURN_IF_ERROR(Put("{"));
    size_t count = 0;
    for (const auto& [key, value] : style_.sort_keys ? sorted : dict.entries()) {
      RETURN_IF_ERROR(StartMember(count++));
      const std::string_view quote = json_ && !key.is<Text>() ? "\"" : "";
      RETURN_IF_ERROR(Put(quote));
      RETURN_IF_ERROR(Write(key));
      RETURN_IF_ERROR(Put(quote));
      RETURN_IF_ERROR(Put(style_.key_separator));
      RETURN_IF_ERROR(Write(value));
    }
    return Close(count, "}");
  }

  Status StartMember(size_t index) {
    if (index == 0) {
      ++indentation_;
    } else {
      RETURN_IF_ERROR(Put(style_.item_separator));
    }
    return NewLine();
  }

  Status Close(size_t members, std::string_view bracket) {
    if (members > 0) {
      --indentation_;
      RETURN_IF_ERROR(NewLine());
    }
    return Put(bracket);
  }

  Status NewLine() {
    if (!style_.indent) return OkStatus();
    const Text indent = *style_.indent;
    RETURN_IF_ERROR(Put("\n"));
    for (int i = 0; i < indentation_; ++i) RETURN_IF_ERROR(Put(indent));
    return OkStatus();
  }

  Heap& heap_;
  bool json_;
  JsonStyle style_;
  int indentation_ = 0;
  AuthoredText out_;
};

}  // namespace

StatusOr<Text> ToText(Heap& heap, const Value& value) {
  if (const auto* text = value.as<Text>()) return *text;
  if (value.is<Undefined>()) return Text{""};
  return Printer(heap, /*json=*/false, {}).Print(value);
}

StatusOr<Text> ToJson(Heap& heap, const Value& value, const JsonStyle& style) {
  return Printer(heap, /*json=*/true, style).Print(value);
}

}  // namespace rekindle::jinja
