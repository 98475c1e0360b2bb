#include "frontend/chat_template/access.h"

#include <algorithm>
#include <limits>

#include "frontend/chat_template/text.h"

namespace rekindle::jinja {
namespace {

// Returns whether Python's type has this method. Methods that change their object do not count,
// because Jinja's sandbox hides them.
bool HasMethod(const Value& object, std::string_view name) {
  static constexpr std::string_view kOfDict[] = {"copy",  "fromkeys", "get",
                                                 "items", "keys",     "values"};
  static constexpr std::string_view kOfList[] = {"copy", "count", "index"};
  static constexpr std::string_view kOfText[] = {
      "capitalize", "center", "count",  "encode",    "endswith", "find",
      "format",     "index",  "join",   "lower",     "lstrip",   "partition",
      "replace",    "rfind",  "rsplit", "rstrip",    "split",    "splitlines",
      "startswith", "strip",  "title",  "translate", "upper"};
  std::span<const std::string_view> names;
  if (object.is<const Dict*>()) names = kOfDict;
  if (object.is<List>()) names = kOfList;
  if (object.is<Text>()) names = kOfText;
  return std::find(names.begin(), names.end(), name) != names.end();
}

StatusOr<Value> LoopAttribute(const Loop& loop, std::string_view name) {
  const auto index = static_cast<int64_t>(loop.index);
  if (name == "index0") return index;
  if (name == "index") return index + 1;
  if (name == "first") return index == 0;
  if (name == "depth0") return int64_t{0};
  if (name == "depth") return int64_t{1};
  if (name == "previtem" && index > 0) return loop.items[index - 1];

  const bool needs_all = name == "length" || name == "revindex" || name == "revindex0";
  if (!needs_all && name != "last" && name != "nextitem") return Undefined{name};
  RETURN_IF_ERROR(loop.Fetch(needs_all ? std::numeric_limits<size_t>::max() : loop.index + 2));
  const int64_t left = std::ssize(loop.items) - index;
  if (name == "length") return index + left;
  if (name == "revindex") return left;
  if (name == "revindex0") return left - 1;
  if (name == "last") return left <= 1;
  return left > 1 ? loop.items[index + 1] : Undefined{name};
}

bool IsIndexable(const Value& value) {
  return value.is<Text>() || (value.is<List>() && !value.as<List>()->is_dict_view());
}

// Returns a view of the items or characters from `start` up to `stop`.
Value Subrange(const Value& sequence, size_t start, size_t stop) {
  if (const auto* list = sequence.as<List>()) {
    return List{list->data + start, stop - start, list->buffer, list->type};
  }
  const Text& text = *sequence.as<Text>();
  const std::string_view rest = text.view.substr(OffsetOfCharacter(text.view, start));
  return text.Part(rest.substr(0, OffsetOfCharacter(rest, stop - start)));
}

// Returns a slice's start or stop, clamped to the sequence as Python does, or `omitted` for None.
StatusOr<int64_t> SliceEnd(const Value& end, int64_t omitted, int64_t size, bool backwards) {
  if (end.is<None>()) return omitted;
  ASSIGN_OR_RETURN(const int64_t index, ExpectInteger(end));
  const int64_t lowest = backwards ? -1 : 0;
  return std::clamp(index < 0 ? index + size : index, lowest, size + lowest);
}

StatusOr<std::span<const Value>> Characters(Heap& heap, Text text) {
  text.markup = false;
  std::vector<Value> characters;
  for (std::string_view rest = text.view; !rest.empty();) {
    const std::string_view character = FirstCharacter(rest);
    rest.remove_prefix(character.size());
    RETURN_IF_ERROR(heap.Push(characters, text.Part(character)));
  }
  return heap.NewList(std::move(characters)).items();
}

}  // namespace

StatusOr<Value> GetAttribute(const Value& object, std::string_view name) {
  if (object.is<Undefined>()) return WrongType(object, "an object");
  if (const auto* loop = object.pointer<Loop>()) return LoopAttribute(*loop, name);
  if (HasMethod(object, name)) return Method{};
  const Dict* dict =
      object.is<Namespace>() ? object.as<Namespace>()->attributes : object.pointer<const Dict>();
  const Value* found = dict == nullptr ? nullptr : dict->Find(Text{name});
  return found == nullptr ? Undefined{name} : *found;
}

StatusOr<Value> GetItem(Heap& heap, const Value& object, const Value& key) {
  if (object.is<Undefined>()) return WrongType(object, "an object");
  if (const auto* dict = object.pointer<const Dict>()) {
    if (key.is<Text>()) RETURN_IF_ERROR(heap.Scan(key.as<Text>()->view.size()));
    if (const Value* found = dict->Find(key)) return *found;
  }
  if (const auto* name = key.as<Text>()) return GetAttribute(object, name->view);

  const Undefined missing{"an item"};
  const std::optional<int64_t> given = key.integer();
  if (!given || !IsIndexable(object)) return missing;
  ASSIGN_OR_RETURN(const int64_t size, Length(heap, object));
  const int64_t index = *given < 0 ? *given + size : *given;
  if (index < 0 || index >= size) return missing;
  return object.is<List>() ? object.as<List>()->data[index] : Subrange(object, index, index + 1);
}

StatusOr<Value> GetSlice(Heap& heap, const Value& object, const Value& start, const Value& stop,
                         const Value& step) {
  if (!IsIndexable(object)) return WrongType(object, "a list or a string to slice");
  ASSIGN_OR_RETURN(const int64_t size, Length(heap, object));
  ASSIGN_OR_RETURN(int64_t stride, ExpectInteger(step.is<None>() ? int64_t{1} : step));
  if (stride == 0) return InvalidArgument("a slice's step cannot be zero");
  stride = std::clamp(stride, -size - 1, size + 1);
  const bool backwards = stride < 0;
  ASSIGN_OR_RETURN(const int64_t first, SliceEnd(start, backwards ? size - 1 : 0, size, backwards));
  ASSIGN_OR_RETURN(const int64_t end, SliceEnd(stop, backwards ? -1 : size, size, backwards));
  if (stride == 1) return Subrange(object, first, std::max(first, end));

  ASSIGN_OR_RETURN(const auto items, Iterate(heap, object));
  std::vector<Value> taken;
  for (int64_t i = first; backwards ? i > end : i < end; i += stride) taken.push_back(items[i]);
  if (const auto* list = object.as<List>()) return heap.NewList(std::move(taken), list->type);
  AuthoredText text;
  for (const Value& character : taken) RETURN_IF_ERROR(heap.Append(text, *character.as<Text>()));
  return heap.NewText(std::move(text));
}

StatusOr<std::span<const Value>> Iterate(Heap& heap, const Value& value) {
  if (const auto* list = value.as<List>()) return list->items();
  if (const auto* text = value.as<Text>()) return Characters(heap, *text);
  if (auto* generator = value.pointer<Generator>()) return std::exchange(generator->remaining, {});
  if (const auto* dict = value.pointer<const Dict>()) {
    ASSIGN_OR_RETURN(const List keys, ViewOf(heap, *dict, List::Type::kDictKeys));
    return keys.items();
  }
  if (value.is<Undefined>()) return std::span<const Value>();
  return WrongType(value, "something to iterate over");
}

StatusOr<List> ViewOf(Heap& heap, const Dict& dict, List::Type type) {
  RETURN_IF_ERROR(heap.Step(dict.entries().size()));
  std::vector<Value> items;
  items.reserve(dict.entries().size());
  for (const auto& [key, value] : dict.entries()) {
    if (type == List::Type::kDictItems) {
      items.emplace_back(heap.NewList({key, value}, List::Type::kTuple));
    } else {
      items.push_back(type == List::Type::kDictKeys ? key : value);
    }
  }
  return heap.NewList(std::move(items), type);
}

StatusOr<int64_t> Length(Heap& heap, const Value& value) {
  if (const auto* list = value.as<List>()) return std::ssize(list->items());
  if (const auto* dict = value.pointer<const Dict>()) return std::ssize(dict->entries());
  if (const auto* text = value.as<Text>()) {
    RETURN_IF_ERROR(heap.Scan(text->view.size()));
    return static_cast<int64_t>(CountCharacters(text->view));
  }
  if (value.is<Undefined>()) return 0;
  return WrongType(value, "something with a length");
}

}  // namespace rekindle::jinja
