#include "controller/kube/json.h"

#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

namespace rekindle::kube {
namespace {

const Json& Null() {
  static const Json& null = *new Json();
  return null;
}

}  // namespace

const Json& At(const Json& root, JsonPath path) {
  const Json* value = &root;
  for (const char* key : path) {
    const auto found = value->find(key);
    if (found == value->end()) return Null();
    value = &*found;
  }
  return *value;
}

bool Has(const Json& root, JsonPath path) { return !At(root, path).empty(); }

void ForEach(const Json& root, JsonPath path, const std::function<void(const Json&)>& visit) {
  const Json& list = At(root, path);
  if (!list.is_array()) return;
  for (const Json& item : list) visit(item);
}

std::string TextAt(const Json& root, JsonPath path) {
  const Json& value = At(root, path);
  if (value.is_number_integer()) return std::to_string(value.get<int64_t>());
  return value.is_string() ? value.get<std::string>() : "";
}

std::vector<std::string> TextsAt(const Json& root, JsonPath path) {
  std::vector<std::string> texts;
  ForEach(root, path, [&](const Json& item) { texts.push_back(TextAt(item, {})); });
  return texts;
}

int64_t IntegerAt(const Json& root, JsonPath path, int64_t fallback) {
  const Json& value = At(root, path);
  return value.is_number_integer() ? value.get<int64_t>() : fallback;
}

double QuantityAt(const Json& root, JsonPath path) {
  const std::string text = TextAt(root, path);
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  const std::string_view suffix = end;
  if (suffix.empty()) return number;
  if (suffix == "m") return number / 1000;
  const size_t power = std::string_view("KMGTPE").find(suffix[0] == 'k' ? 'K' : suffix[0]) + 1;
  return number * std::pow(suffix.ends_with('i') ? 1024 : 1000, power);
}

std::vector<std::string> KeysAt(const Json& root, JsonPath path) {
  std::vector<std::string> keys;
  if (const auto* map = At(root, path).get_ptr<const Json::object_t*>()) {
    for (const auto& [key, value] : *map) keys.push_back(key);
  }
  return keys;
}

bool TrueAt(const Json& root, JsonPath path) { return At(root, path) == true; }

std::optional<absl::Time> TimeAt(const Json& root, JsonPath path) {
  absl::Time time;
  if (!absl::ParseTime(absl::RFC3339_full, TextAt(root, path), &time, nullptr)) return std::nullopt;
  return time;
}

const Json& FindBy(const Json& list, const char* key, const std::string& value) {
  for (const Json& item : list) {
    if (TextAt(item, {key}) == value) return item;
  }
  return Null();
}

std::string Serialize(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string Timestamp(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", time, absl::UTCTimeZone());
}

std::string MicroTimestamp(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", time, absl::UTCTimeZone());
}

}  // namespace rekindle::kube
