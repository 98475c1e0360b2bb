#include "frontend/chat_template/value.h"

#include <array>

namespace rekindle::jinja {

void Text::ForEachRun(absl::FunctionRef<void(std::string_view, Author)> visit) const {
  if (buffer != nullptr) {
    buffer->ForEachRun(view, visit);
  } else {
    visit(view, author);
  }
}

Text Text::ReplacedBy(std::string_view replacement) const {
  return {replacement, nullptr, buffer != nullptr ? buffer->LeastTrustedAuthor(view) : author};
}

std::optional<int64_t> Value::integer() const {
  if (const auto* flag = as<bool>()) return *flag ? 1 : 0;
  if (const auto* whole = as<int64_t>()) return *whole;
  return std::nullopt;
}

std::optional<long double> Value::number() const {
  if (const auto* real = as<double>()) return *real;
  if (const auto* large = as<uint64_t>()) return *large;
  return integer();
}

bool Value::truthy() const {
  if (const auto amount = number()) return *amount != 0;
  if (const auto* text = as<Text>()) return !text->view.empty();
  if (const auto* list = as<List>()) return list->size != 0;
  if (const auto* dict = pointer<const Dict>()) return !dict->entries().empty();
  return !is<None>() && !is<Undefined>();
}

std::string_view Value::type_name() const {
  static constexpr std::array<std::string_view, 6> kListNames = {
      "list", "tuple", "range", "dict_keys", "dict_values", "dict_items"};
  static constexpr std::array<std::string_view, std::variant_size_v<Variant>> kNames = {
      "none",      "undefined", "bool",  "int",      "unsigned 64-bit int",
      "float",     "string",    "list",  "dict",     "namespace",
      "generator", "loop",      "macro", "function", "method"};
  if (const auto* list = as<List>()) return kListNames[static_cast<size_t>(list->type)];
  return kNames[variant_.index()];
}

Status WrongType(const Value& value, std::string_view wanted) {
  if (const auto* undefined = value.as<Undefined>()) {
    return InvalidArgument("'{:.80}' is undefined", undefined->name);
  }
  return InvalidArgument("expected {}, got {}", wanted, value.type_name());
}

StatusOr<Text> ExpectText(const Value& value) {
  if (const auto* text = value.as<Text>()) return *text;
  return WrongType(value, "a string");
}

StatusOr<int64_t> ExpectInteger(const Value& value) {
  if (const auto whole = value.integer()) return *whole;
  return WrongType(value, "an integer");
}

std::optional<Dict::Key> Dict::KeyOf(const Value& value) {
  if (const auto* text = value.as<Text>()) return Key(text->view);
  if (const auto number = value.number()) return Key(*number);
  if (value.is<None>()) return Key();
  if (value.is<Undefined>()) return Key(false);
  return std::nullopt;
}

const Value* Dict::Find(const Value& key) const {
  const std::optional<Key> wanted = KeyOf(key);
  if (!wanted) return nullptr;
  const auto found = positions_.find(*wanted);
  return found == positions_.end() ? nullptr : &entries_[found->second].second;
}

Status Dict::Set(const Value& key, const Value& value) {
  const std::optional<Key> wanted = KeyOf(key);
  if (!wanted) return WrongType(key, "a string or a number as a key");
  const auto [position, is_new] = positions_.emplace(*wanted, entries_.size());
  if (is_new) {
    entries_.emplace_back(key, value);
  } else {
    entries_[position->second].second = value;
  }
  return OkStatus();
}

}  // namespace rekindle::jinja
