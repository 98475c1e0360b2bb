// Reads Kubernetes objects without exceptions. A field that is absent, or has another type, reads
// as empty. Code that only reads needs no more of nlohmann/json than this header includes.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace rekindle::kube {

using Json = nlohmann::json;
using Object = std::shared_ptr<const Json>;
using JsonPath = std::initializer_list<const char*>;

const Json& At(const Json& root, JsonPath path);  // Returns JSON null if the field is absent.
bool Has(const Json& root, JsonPath path);        // An empty list or map counts as absent.
void ForEach(const Json& root, JsonPath path, const std::function<void(const Json&)>& visit);
std::string TextAt(const Json& root, JsonPath path);  // An integer gives its digits.
std::vector<std::string> TextsAt(const Json& root, JsonPath path);
int64_t IntegerAt(const Json& root, JsonPath path, int64_t fallback = 0);
// Returns a resource quantity such as 500m or 2Gi in its base unit, or 0 if it is absent.
double QuantityAt(const Json& root, JsonPath path);
std::vector<std::string> KeysAt(const Json& root, JsonPath path);  // Returns the keys of a map.
bool TrueAt(const Json& root, JsonPath path);
std::optional<absl::Time> TimeAt(const Json& root, JsonPath path);

// Returns the item of `list` whose field `key` is `value`, or JSON null.
const Json& FindBy(const Json& list, const char* key, const std::string& value);

inline std::string NameOf(const Json& object) { return TextAt(object, {"metadata", "name"}); }

std::string Serialize(const Json& value);  // Invalid UTF-8 becomes U+FFFD.
std::string Timestamp(absl::Time time);
std::string MicroTimestamp(absl::Time time);

}  // namespace rekindle::kube
