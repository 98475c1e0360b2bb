#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"

namespace rekindle {

// Reads the fields of a JSON object. A field that is null counts as absent, as in transformers.
// A field of the wrong type or range reads as absent too, and the first such problem anywhere in
// the document becomes its status(), so that a caller reads all that it needs and checks once.
class JsonFields {
 public:
  // Errors start with `source`.
  static StatusOr<JsonFields> Parse(std::string_view text, std::string source);
  static StatusOr<JsonFields> Read(const std::filesystem::path& path);

  std::vector<std::string> Keys() const;
  bool Has(const std::string& key) const { return Find(key) != nullptr; }
  bool IsNull(const std::string& key) const;   // Written as null, rather than left out.
  bool IsEmpty(const std::string& key) const;  // Absent, [] or {}.

  std::optional<bool> Bool(const std::string& key) const;
  std::optional<int> Int(const std::string& key, int low, int high) const;
  std::optional<double> Number(const std::string& key, double low, double high) const;
  std::optional<std::string> String(const std::string& key) const;
  JsonFields Object(const std::string& key) const;  // Empty if absent.
  // A single value reads as a list of one.
  std::vector<int64_t> Ints(const std::string& key) const;
  std::vector<std::string> Strings(const std::string& key) const;

  // Each records a problem with a field.
  void Require(const std::string& key) const;
  void Reject(const std::string& key, std::string_view problem) const;
  void RefuseUnsupported(const std::string& key, std::string_view advice) const;

  Status status() const;

 private:
  struct Document;

  JsonFields(std::shared_ptr<Document> document, const nlohmann::json* object, std::string prefix);

  const nlohmann::json* Find(const std::string& key) const;
  // `key` with its value, if that is short.
  std::string Show(const std::string& key) const;
  template <typename T, typename Check>
  std::optional<T> One(const std::string& key, Check check, std::string_view expected) const;
  template <typename T, typename Check>
  std::vector<T> Many(const std::string& key, Check check, std::string_view expected) const;

  std::shared_ptr<Document> document_;
  const nlohmann::json* object_;  // Within `document_`; null for an absent object.
  std::string prefix_;            // The keys that lead here.
};

}  // namespace rekindle
