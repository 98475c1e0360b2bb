#include "engine/weights/json_fields.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/base/file.h"

namespace rekindle {

using Json = nlohmann::json;

namespace {

// Python writes these words where JSON has no number, and transformers reads them. As strings they
// do no harm in a field that is ignored, and are rejected by name in one that must be a number.
std::string QuoteNonFiniteNumbers(std::string_view text) {
  static constexpr std::array<std::string_view, 3> kWords = {"Infinity", "-Infinity", "NaN"};
  std::string quoted;
  bool in_string = false;
  while (!text.empty()) {
    const auto* word =
        std::ranges::find_if(kWords, [&](std::string_view each) { return text.starts_with(each); });
    size_t size = in_string && text.starts_with('\\') ? std::min<size_t>(2, text.size()) : 1;
    if (!in_string && word != kWords.end()) {
      size = word->size();
      quoted += fmt::format("\"{}\"", *word);
    } else {
      in_string ^= text.starts_with('"');
      quoted += text.substr(0, size);
    }
    text.remove_prefix(size);
  }
  return quoted;
}

}  // namespace

struct JsonFields::Document {
  Document(Json root, std::string source) : root(std::move(root)), source(std::move(source)) {}

  Json root;
  std::string source;
  Status status;
};

JsonFields::JsonFields(std::shared_ptr<Document> document, const Json* object, std::string prefix)
    : document_(std::move(document)), object_(object), prefix_(std::move(prefix)) {}

StatusOr<JsonFields> JsonFields::Parse(std::string_view text, std::string source) {
  Json root;
  try {
    root = Json::parse(text);
  } catch (const Json::exception& error) {
    root = Json::parse(QuoteNonFiniteNumbers(text), nullptr, /*allow_exceptions=*/false);
    if (root.is_discarded()) {
      return InvalidArgument("{}: not valid JSON: {:.300}", source, error.what());
    }
  }
  if (!root.is_object()) return InvalidArgument("{}: not a JSON object", source);
  const auto document = std::make_shared<Document>(std::move(root), std::move(source));
  return JsonFields(document, &document->root, "");
}

StatusOr<JsonFields> JsonFields::Read(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  return Parse(text, path);
}

std::vector<std::string> JsonFields::Keys() const {
  std::vector<std::string> keys;
  if (object_ == nullptr) return keys;
  for (const auto& field : object_->items()) {
    if (!field.value().is_null()) keys.push_back(field.key());
  }
  return keys;
}

const Json* JsonFields::Find(const std::string& key) const {
  if (object_ == nullptr) return nullptr;
  const auto field = object_->find(key);
  return field == object_->end() || field->is_null() ? nullptr : &*field;
}

bool JsonFields::IsNull(const std::string& key) const {
  return object_ != nullptr && object_->contains(key) && !Has(key);
}

bool JsonFields::IsEmpty(const std::string& key) const { return !Has(key) || Find(key)->empty(); }

bool JsonFields::IsBool(const std::string& key) const {
  return Has(key) && Find(key)->is_boolean();
}

template <typename T, typename Check>
std::optional<T> JsonFields::One(const std::string& key, Check check,
                                 std::string_view expected) const {
  const Json* value = Find(key);
  if (value == nullptr) return std::nullopt;
  if (check(*value)) return value->get<T>();
  Reject(key, fmt::format("must be {}", expected));
  return std::nullopt;
}

template <typename T, typename Check>
std::vector<T> JsonFields::Many(const std::string& key, Check check,
                                std::string_view expected) const {
  const Json* value = Find(key);
  if (value == nullptr) return {};
  if (check(*value)) return {value->get<T>()};
  if (value->is_array() && std::all_of(value->begin(), value->end(), check)) {
    return value->get<std::vector<T>>();
  }
  Reject(key, fmt::format("must be a list of {}", expected));
  return {};
}

std::optional<bool> JsonFields::Bool(const std::string& key) const {
  return One<bool>(key, std::mem_fn(&Json::is_boolean), "true or false");
}

std::optional<int> JsonFields::Int(const std::string& key, int low, int high) const {
  const auto fits = [&](const Json& value) {
    if (!value.is_number()) return false;
    const auto number = value.get<double>();
    return number >= low && number <= high && number == std::trunc(number);
  };
  return One<int>(key, fits, fmt::format("a whole number from {} to {}", low, high));
}

std::optional<double> JsonFields::Number(const std::string& key, double low, double high) const {
  const auto fits = [&](const Json& value) {
    return value.is_number() && value.get<double>() >= low && value.get<double>() <= high;
  };
  return One<double>(key, fits, fmt::format("a number from {} to {}", low, high));
}

std::optional<std::string> JsonFields::String(const std::string& key) const {
  return One<std::string>(key, std::mem_fn(&Json::is_string), "a string");
}

JsonFields JsonFields::Object(const std::string& key) const {
  const Json* value = Find(key);
  if (value != nullptr && !value->is_object()) {
    Reject(key, "must be an object");
    value = nullptr;
  }
  return {document_, value, prefix_ + key + "."};
}

std::vector<int64_t> JsonFields::Ints(const std::string& key) const {
  return Many<int64_t>(key, std::mem_fn(&Json::is_number_integer), "whole numbers");
}

std::vector<std::string> JsonFields::Strings(const std::string& key) const {
  return Many<std::string>(key, std::mem_fn(&Json::is_string), "strings");
}

std::vector<double> JsonFields::Numbers(const std::string& key) const {
  const Json* list = Find(key);
  if (list == nullptr) return {};
  std::vector<double> numbers;
  for (const Json& item : *list) {
    const Json& value = item.contains("__float__") ? item["__float__"] : item;
    if (list->is_object() || (!value.is_number() && value != "Infinity")) {
      Reject(key, "must be a list of numbers");
      return {};
    }
    numbers.push_back(value.is_number() ? value.get<double>() : INFINITY);
  }
  return numbers;
}

std::string JsonFields::Show(const std::string& key) const {
  const Json* value = Find(key);
  if (value == nullptr || value->is_structured()) return prefix_ + key;
  return fmt::format("{}{} = {:.100}", prefix_, key, value->dump());
}

void JsonFields::Require(const std::string& key) const {
  if (!Has(key)) Reject(key, "is missing");
}

void JsonFields::Reject(const std::string& key, std::string_view problem) const {
  document_->status.Update(InvalidArgument("{}: {} {}", document_->source, Show(key), problem));
}

void JsonFields::RefuseUnsupported(const std::string& key, std::string_view advice) const {
  document_->status.Update(
      Unimplemented("{}: {} is not supported; {}", document_->source, Show(key), advice));
}

Status JsonFields::status() const { return document_->status; }

}  // namespace rekindle
