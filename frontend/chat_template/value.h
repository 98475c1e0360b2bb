// The Python objects that a template sees. A Value owns nothing: it points into the parsed
// template, the request's JSON or the rendering's Heap, which all outlive it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/base/status.h"
#include "frontend/tokenizer/authored_text.h"

namespace rekindle::jinja {

class Dict;
class Value;
struct Builtin;
struct Generator;
struct Loop;
struct Macro;

struct None {};

struct Undefined {
  std::string_view name = "a value";  // What was looked for.
};

// A string. Whatever is made from one must keep its bytes' authors, so that a request's text never
// passes for the template's: take a Part() of it, or copy it with Heap::Append.
struct Text {
  std::string_view view;
  AuthoredText* buffer = nullptr;     // The heap's text that `view` is a part of, if any.
  Author author = Author::kTemplate;  // Of all of `view`, unless there is a `buffer`.
  bool markup = false;                // Went through `safe`, so `+` escapes the other side as HTML.

  // `part` lies within `view`.
  Text Part(std::string_view part) const { return {part, buffer, author, markup}; }

  // Calls `visit` for each stretch of `view` that has one author.
  void ForEachRun(absl::FunctionRef<void(std::string_view, Author)> visit) const;

  // A text that takes this one's place, such as its escape, and so has its least trusted author.
  Text ReplacedBy(std::string_view replacement) const;
};

struct List {
  enum class Type { kList, kTuple, kRange, kDictKeys, kDictValues, kDictItems };

  const Value* data = nullptr;
  size_t size = 0;
  std::vector<Value>* buffer = nullptr;  // The heap's vector that `data` points into, if any.
  Type type = Type::kList;

  std::span<const Value> items() const;
  bool is_dict_view() const { return type >= Type::kDictKeys; }
};

struct Namespace {
  Dict* attributes;
};

// A method that was named but not called. Templates meet these by accident: `schema.items` is one.
struct Method {};

class Value {
 public:
  // uint64_t holds only what int64_t cannot: JSON schemas have such bounds.
  using Variant =
      std::variant<None, Undefined, bool, int64_t, uint64_t, double, Text, List, const Dict*,
                   Namespace, Generator*, Loop*, const Macro*, const Builtin*, Method>;

  Value() = default;
  template <typename T>
  requires std::is_constructible_v<Variant, T> Value(
      T alternative)  // NOLINT(google-explicit-constructor)
      : variant_(alternative) {}

  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(variant_);
  }

  // Null if it is something else.
  template <typename T>
  const T* as() const {
    return std::get_if<T>(&variant_);
  }

  // Null if it is something else.
  template <typename T>
  T* pointer() const {
    return is<T*>() ? *as<T*>() : nullptr;
  }

  // As in Python, a bool is an integer and an integer is a number.
  std::optional<int64_t> integer() const;
  std::optional<long double> number() const;

  bool truthy() const;
  std::string_view type_name() const;

 private:
  Variant variant_;
};

inline std::span<const Value> List::items() const { return {data, size}; }

// "expected <wanted>, got <type>", or the name of what is undefined.
Status WrongType(const Value& value, std::string_view wanted);

StatusOr<Text> ExpectText(const Value& value);
StatusOr<int64_t> ExpectInteger(const Value& value);

// Keeps the order of insertion. Keys are strings, numbers or none.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  // Null if it is missing. Valid until the next Set.
  const Value* Find(const Value& key) const;
  Status Set(const Value& key, const Value& value);

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  using Key = std::variant<std::monostate, bool, long double, std::string_view>;
  static std::optional<Key> KeyOf(const Value& value);

  std::vector<Entry> entries_;
  std::map<Key, size_t> positions_;
};

// What `map`, `select` and the like give: always true, without a length, and read only once.
struct Generator {
  std::span<const Value> remaining;
};

// The `loop` variable.
struct Loop {
  std::span<const Value> items;  // Those known so far.
  size_t index = 0;

  // A loop's `if` runs no sooner than needed, since it may read what the body writes. Set while
  // such a loop runs: extends `items`, which are then `kept`, to a count if there are so many.
  std::function<Status(size_t)> fetch;
  std::vector<Value> kept;

  Status Fetch(size_t count) const { return fetch ? fetch(count) : OkStatus(); }
};

struct Scope {
  std::shared_ptr<const Scope> parent;
  std::vector<std::pair<std::string_view, Value>> variables;
};

struct Statement;

struct Macro {
  const Statement* definition = nullptr;
  std::shared_ptr<const Scope> scope;
};

}  // namespace rekindle::jinja
