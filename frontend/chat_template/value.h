// The Python objects that a template sees. A Value owns nothing: it points into the parsed
// template, the request's JSON or the rendering's Heap, all of which outlive it. The values of a
// rendering belong to the one thread that runs it.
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
  std::string_view name = "a value";  // The name that was looked up, for error messages.
};

// A string. A string that is derived from it must keep the authors of its bytes, so that a
// request's text never passes for the template's. So take a Part() of it, or copy it with
// Heap::Append().
struct Text {
  std::string_view view;
  AuthoredText* buffer = nullptr;  // The heap's text that `view` is a part of, if any.
  // The author of all of `view`. It is ignored if there is a `buffer`.
  Author author = Author::kTemplate;
  // The `safe` filter sets this. `+` then escapes its other operand as HTML, as Jinja's Markup
  // does.
  bool markup = false;

  // `part` must be a view into `view`.
  Text Part(std::string_view part) const { return {part, buffer, author, markup}; }

  // Calls `visit` for each stretch of `view` that has one author.
  void ForEachRun(absl::FunctionRef<void(std::string_view, Author)> visit) const;

  // Returns `replacement`, such as an escaped form of this text, attributed to this text's least
  // trusted author.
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

// A method that was named but not called. Templates get these by accident: `schema.items` is the
// dict's method and not its key.
struct Method {};

class Value {
 public:
  // uint64_t is used only for numbers too large for int64_t, which occur as bounds in JSON schemas.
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

  // Returns null if the value has another type.
  template <typename T>
  const T* as() const {
    return std::get_if<T>(&variant_);
  }

  // Returns null if the value has another type.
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

// Returns the error "expected <wanted>, got <type>", or one that names an undefined value.
Status WrongType(const Value& value, std::string_view wanted);

StatusOr<Text> ExpectText(const Value& value);
StatusOr<int64_t> ExpectInteger(const Value& value);

// A Python dict. It keeps the order of insertion, and its keys are strings, numbers or None.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  // Returns null if the key is missing. The pointer is valid until the next Set().
  const Value* Find(const Value& key) const;
  Status Set(const Value& key, const Value& value);

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  using Key = std::variant<std::monostate, bool, long double, std::string_view>;
  static std::optional<Key> KeyOf(const Value& value);

  std::vector<Entry> entries_;
  std::map<Key, size_t> positions_;
};

// The result of filters such as `map` and `select`. Like a Python generator, it is always true, has
// no length, and can be read only once.
struct Generator {
  std::span<const Value> remaining;
};

// The `loop` variable.
struct Loop {
  std::span<const Value> items;  // The items that are known so far.
  size_t index = 0;

  // In `for x in xs if condition`, the condition may read what the body writes, so it is evaluated
  // as late as possible. While such a loop runs, `fetch(n)` filters more items into `kept` until
  // there are n or none are left, and `items` is a view of `kept`.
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
