#include "frontend/json/request_field.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/cord.h"

namespace rekindle {
namespace {

constexpr const char* kParamPayload = "rekindle.dev/param";

std::string Describe(const OrderedJson& value) {
  return value.is_structured() ? fmt::format("an {}", value.type_name()) : Excerpt(value.dump());
}

bool IsWithin(const OrderedJson& value, double min, double max) {
  return value.is_number() && value.get<double>() >= min && value.get<double>() <= max;
}

// As in JSON Schema, 5.0 is an integer.
bool IsIntegerWithin(const OrderedJson& value, int min, int max) {
  return IsWithin(value, min, max) && std::trunc(value.get<double>()) == value.get<double>();
}

}  // namespace

Status WithParam(Status error, std::string_view param) {
  error.SetPayload(kParamPayload, absl::Cord(std::string(param)));
  return error;
}

std::string ParamOf(const Status& error) {
  return std::string(error.GetPayload(kParamPayload).value_or(absl::Cord()));
}

RequestField::RequestField(const OrderedJson* value, std::string path, Status* error,
                           const RequestLimits* limits)
    : value_(value != nullptr && !value->is_null() ? value : nullptr),
      path_(std::move(path)),
      error_(error),
      limits_(limits) {}

bool RequestField::is_string() const { return present() && value_->is_string(); }

bool RequestField::is_array() const { return present() && value_->is_array(); }

bool RequestField::Is(std::string_view json) const {
  return present() && *value_ == OrderedJson::parse(json, nullptr, /*allow_exceptions=*/false);
}

RequestField RequestField::operator[](std::string_view key) const {
  if (!Expect(present() && value_->is_object(), "an object")) return Member(key, nullptr);
  const auto found = value_->find(std::string(key));
  return Member(key, found == value_->end() ? nullptr : &*found);
}

RequestField RequestField::Item(size_t index) const {
  return {is_array() && index < value_->size() ? &(*value_)[index] : nullptr,
          fmt::format("{}[{}]", path_, index), error_, limits_};
}

RequestField RequestField::Required() const {
  if (!present()) Invalid("is required");
  return *this;
}

std::optional<bool> RequestField::Bool() const {
  if (!Expect(present() && value_->is_boolean(), "true or false")) return std::nullopt;
  return value_->get<bool>();
}

std::optional<std::string_view> RequestField::String() const {
  if (!Expect(is_string(), "a string")) return std::nullopt;
  return value_->get_ref<const std::string&>();
}

std::optional<int> RequestField::Integer(int min, int max) const {
  if (!present() || !Expect(IsIntegerWithin(*value_, min, max),
                            fmt::format("an integer from {} to {}", min, max))) {
    return std::nullopt;
  }
  return value_->get<int>();
}

std::optional<float> RequestField::Number(double min, double max) const {
  if (!present() ||
      !Expect(IsWithin(*value_, min, max), fmt::format("a number from {} to {}", min, max))) {
    return std::nullopt;
  }
  return value_->get<float>();
}

std::optional<uint64_t> RequestField::Integer64() const {
  if (!Expect(present() && value_->is_number_integer(), "a 64-bit integer")) return std::nullopt;
  return value_->get<uint64_t>();
}

std::vector<Token> RequestField::Tokens(int vocab_size) const {
  std::vector<Token> tokens;
  if (!Expect(is_array(), "an array of token ids")) return tokens;
  for (const OrderedJson& item : *value_) {
    if (!IsIntegerWithin(item, 0, vocab_size - 1)) {
      Invalid(fmt::format("holds {} at index {}, but token ids run from 0 to {}", Describe(item),
                          tokens.size(), vocab_size - 1));
      return {};
    }
    tokens.push_back(item.get<Token>());
  }
  return tokens;
}

std::vector<RequestField> RequestField::Items(size_t max_count) const {
  std::vector<RequestField> items;
  if (!Expect(is_array(), "an array") || !HasAtMost(max_count)) return items;
  for (size_t i = 0; i < value_->size(); ++i) items.push_back(Item(i).Required());
  return items;
}

std::vector<std::pair<std::string_view, RequestField>> RequestField::Members(
    size_t max_count) const {
  std::vector<std::pair<std::string_view, RequestField>> members;
  if (!Expect(present() && value_->is_object(), "an object") || !HasAtMost(max_count)) {
    return members;
  }
  for (const auto& [key, value] : value_->get_ref<const OrderedJson::object_t&>()) {
    members.emplace_back(key, Member(key, &value));
  }
  return members;
}

void RequestField::RecordError(const Status& error) const {
  if (error_->ok()) *error_ = WithParam(error, path_);
}

void RequestField::Invalid(std::string_view complaint) const {
  RecordError(InvalidArgument("{} {}", path_, complaint));
}

void RequestField::Unsupported(std::string_view complaint) const {
  RecordError(Unimplemented("{} {}", path_, complaint));
}

RequestField RequestField::Member(std::string_view key, const OrderedJson* value) const {
  return {value, fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", Excerpt(key)), error_,
          limits_};
}

bool RequestField::Expect(bool matches, std::string_view wanted) const {
  if (!matches && present() && error_->ok()) {
    Invalid(fmt::format("must be {}, not {}", wanted, Describe(*value_)));
  }
  return matches;
}

bool RequestField::HasAtMost(size_t max_count) const {
  if (value_->size() <= max_count) return true;
  Invalid(fmt::format("has {} entries; the limit is {}", value_->size(), max_count));
  return false;
}

}  // namespace rekindle
