// The methods of strings and dicts.
#include <algorithm>

#include "frontend/chat_template/access.h"
#include "frontend/chat_template/builtins.h"
#include "frontend/chat_template/text.h"

namespace rekindle::jinja {
namespace {

// Wraps a string method that reads its whole string, and counts the steps for that.
template <StatusOr<Value> (*kMethod)(const Call&, const Text&)>
StatusOr<Value> OfText(const Call& call) {
  ASSIGN_OR_RETURN(const Text text, ExpectText(call.self));
  RETURN_IF_ERROR(call.heap.Scan(text.view.size()));
  return kMethod(call, text);
}

template <LetterCase kCase>
StatusOr<Value> WithCase(const Call& call, const Text& text) {
  return call.heap.NewText(ChangeCase(text, kCase));
}

template <bool kLeading, bool kTrailing>
StatusOr<Value> Strip(const Call& call) {
  ASSIGN_OR_RETURN(const Text text, ExpectText(call.self));
  const Value given = call.Get(0);
  ASSIGN_OR_RETURN(const Text characters, ExpectText(given.is<None>() ? Text{""} : given));
  std::string_view rest = text.view;
  for (const bool leading : {true, false}) {
    while ((leading ? kLeading : kTrailing) && !rest.empty()) {
      RETURN_IF_ERROR(call.heap.Scan(characters.view.size()));
      const std::string_view end = leading ? FirstCharacter(rest) : LastCharacter(rest);
      if (given.is<None>() ? !IsSpace(end) : Find(characters.view, end) == std::string_view::npos)
        break;
      rest = rest.substr(leading ? end.size() : 0, rest.size() - end.size());
    }
  }
  return text.Part(rest);
}

template <bool kAtStart>
StatusOr<Value> HasAffix(const Call& call) {
  ASSIGN_OR_RETURN(const Text text, ExpectText(call.self));
  const Value given = call.Get(0);
  const List* tuple = given.as<List>();
  const bool several = tuple != nullptr && tuple->type == List::Type::kTuple;
  for (const Value& candidate : several ? tuple->items() : std::span(&given, 1)) {
    ASSIGN_OR_RETURN(const Text affix, ExpectText(candidate));
    RETURN_IF_ERROR(call.heap.Scan(affix.view.size()));
    if (kAtStart ? text.view.starts_with(affix.view) : text.view.ends_with(affix.view)) return true;
  }
  return false;
}

// Returns the start and the end of the first separator in `text`, or of the last one if `last` is
// set. An empty `separator` stands for any white space character.
std::pair<size_t, size_t> FindSeparator(std::string_view text, std::string_view separator,
                                        bool last) {
  if (!separator.empty()) {
    const size_t start = last ? text.rfind(separator) : Find(text, separator);
    return {start, start + separator.size()};
  }
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view character = last ? LastCharacter(rest) : FirstCharacter(rest);
    const size_t start = character.data() - text.data();
    if (IsSpace(character)) return {start, start + character.size()};
    rest = rest.substr(last ? 0 : character.size(), rest.size() - character.size());
  }
  return {std::string_view::npos, std::string_view::npos};
}

template <bool kFromEnd>
StatusOr<Value> Split(const Call& call, const Text& text) {
  const bool on_space = call.Get(0).is<None>();
  ASSIGN_OR_RETURN(const Text separator, ExpectText(on_space ? Text{""} : call.Get(0)));
  if (!on_space && separator.view.empty()) return InvalidArgument("the separator is empty");
  ASSIGN_OR_RETURN(const int64_t limit, ExpectInteger(call.Get(1, int64_t{-1})));
  // Searching backwards can take the product of the two lengths, so it is charged for that.
  if (kFromEnd) RETURN_IF_ERROR(call.heap.Scan(text.view.size() * (separator.view.size() / 8)));

  std::vector<Value> parts;
  std::string_view rest = text.view;
  while (true) {
    if (on_space) rest = kFromEnd ? StripTrailingSpace(rest) : StripLeadingSpace(rest);
    if (std::ssize(parts) == limit) break;
    const auto [start, end] = FindSeparator(rest, separator.view, kFromEnd);
    if (start == std::string_view::npos) break;
    RETURN_IF_ERROR(
        call.heap.Push(parts, text.Part(kFromEnd ? rest.substr(end) : rest.substr(0, start))));
    rest = kFromEnd ? rest.substr(0, start) : rest.substr(end);
  }
  if (!on_space || !rest.empty()) parts.emplace_back(text.Part(rest));
  if (kFromEnd) std::reverse(parts.begin(), parts.end());
  return call.heap.NewList(std::move(parts));
}

StatusOr<Value> SplitLines(const Call& call, const Text& text) {
  std::vector<Value> lines;
  std::string_view rest = text.view;
  for (size_t size = 0; size < rest.size();) {
    const std::string_view character = FirstCharacter(rest.substr(size));
    if (!IsLineBreak(character)) {
      size += character.size();
      continue;
    }
    RETURN_IF_ERROR(call.heap.Push(lines, text.Part(rest.substr(0, size))));
    rest.remove_prefix(size + (rest.substr(size, 2) == "\r\n" ? 2 : character.size()));
    size = 0;
  }
  if (!rest.empty()) lines.emplace_back(text.Part(rest));
  return call.heap.NewList(std::move(lines));
}

StatusOr<Value> Replace(const Call& call, const Text& text) {
  ASSIGN_OR_RETURN(const Text old_text, ExpectText(call.Get(0)));
  ASSIGN_OR_RETURN(const Text new_text, ExpectText(call.Get(1)));
  ASSIGN_OR_RETURN(const int64_t limit, ExpectInteger(call.Get(2, int64_t{-1})));
  AuthoredText replaced;
  std::string_view rest = text.view;
  for (int64_t count = 0; count != limit; ++count) {
    size_t start = Find(rest, old_text.view);
    // An empty string is found once before each character, and once at the end.
    if (old_text.view.empty() && count > 0) {
      start = rest.empty() ? std::string_view::npos : FirstCharacter(rest).size();
    }
    if (start == std::string_view::npos && count == 0) return text;
    if (start == std::string_view::npos) break;
    RETURN_IF_ERROR(call.heap.Append(replaced, text.Part(rest.substr(0, start))));
    RETURN_IF_ERROR(call.heap.Append(replaced, new_text));
    rest.remove_prefix(start + old_text.view.size());
  }
  RETURN_IF_ERROR(call.heap.Append(replaced, text.Part(rest)));
  return call.heap.NewText(std::move(replaced));
}

StatusOr<Value> FindPart(const Call& call, const Text& text) {
  ASSIGN_OR_RETURN(const Text part, ExpectText(call.Get(0)));
  const size_t start = Find(text.view, part.view);
  if (start == std::string_view::npos) return int64_t{-1};
  return static_cast<int64_t>(CountCharacters(text.view.substr(0, start)));
}

StatusOr<Value> Join(const Call& call, const Text& separator) {
  ASSIGN_OR_RETURN(const auto items, Iterate(call.heap, call.Get(0)));
  AuthoredText joined;
  for (const Value& item : items) {
    ASSIGN_OR_RETURN(const Text text, ExpectText(item));
    if (&item != items.data()) RETURN_IF_ERROR(call.heap.Append(joined, separator));
    RETURN_IF_ERROR(call.heap.Append(joined, text));
  }
  return call.heap.NewText(std::move(joined));
}

template <List::Type kType>
StatusOr<Value> View(const Call& call) {
  const auto* dict = call.self.pointer<const Dict>();
  if (dict == nullptr) return WrongType(call.self, "a dict");
  return ViewOf(call.heap, *dict, kType);
}

StatusOr<Value> GetOrDefault(const Call& call) {
  const auto* dict = call.self.pointer<const Dict>();
  if (dict == nullptr) return WrongType(call.self, "a dict");
  const Value key = call.Get(0);
  if (key.is<Text>()) RETURN_IF_ERROR(call.heap.Scan(key.as<Text>()->view.size()));
  const Value* found = dict->Find(key);
  return found != nullptr ? *found : call.Get(1);
}

// Stands for the methods that would change their object. It fails when it is called and not when
// the template is loaded, because transformers behaves that way too.
StatusOr<Value> Mutate(const Call& call) {
  return InvalidArgument("'{}' would change a {}, which a template may not do", call.builtin.name,
                         call.self.type_name());
}

constexpr Builtin kMethods[] = {
    {"append", Mutate, {}, 0, /*variadic=*/true},
    {"capitalize", OfText<WithCase<LetterCase::kCapitalized>>},
    {"endswith", HasAffix<false>, {"suffix"}, 1},
    {"find", OfText<FindPart>, {"sub"}, 1},
    {"get", GetOrDefault, {"key", "default"}, 1},
    {"items", View<List::Type::kDictItems>},
    {"join", OfText<Join>, {"iterable"}, 1},
    {"keys", View<List::Type::kDictKeys>},
    {"lower", OfText<WithCase<LetterCase::kLower>>},
    {"lstrip", Strip<true, false>, {"chars"}},
    {"pop", Mutate, {}, 0, /*variadic=*/true},
    {"replace", OfText<Replace>, {"old", "new", "count"}, 2},
    {"rsplit", OfText<Split<true>>, {"sep", "maxsplit"}},
    {"rstrip", Strip<false, true>, {"chars"}},
    {"split", OfText<Split<false>>, {"sep", "maxsplit"}},
    {"splitlines", OfText<SplitLines>},
    {"startswith", HasAffix<true>, {"prefix"}, 1},
    {"strip", Strip<true, true>, {"chars"}},
    {"title", OfText<WithCase<LetterCase::kTitleMethod>>},
    {"update", Mutate, {}, 0, /*variadic=*/true},
    {"upper", OfText<WithCase<LetterCase::kUpper>>},
    {"values", View<List::Type::kDictValues>},
};

}  // namespace

const Builtin* FindMethod(std::string_view name) { return FindIn(kMethods, name); }

}  // namespace rekindle::jinja
