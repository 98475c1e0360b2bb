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

// Reads the fields of a JSON object. A field that is null counts as absent, as it does in the
// transformers library. A field of the wrong type or range reads as absent too, and the first such
// problem anywhere in the document becomes its status(). A caller can therefore read all that it
// needs and check once. Not thread-safe.
class JsonFields {
 public:
  // Errors start with `source`.
  static StatusOr<JsonFields> Parse(std::string_view text, std::string source);
  static StatusOr<JsonFields> Read(const std::filesystem::path& path);

  std::vector<std::string> Keys() const;
  bool Has(const std::string& key) const { return Find(key) != nullptr; }
  bool IsNull(const std::string& key) const;   // Whether it is written as null, and not left out.
  bool IsEmpty(const std::string& key) const;  // Whether it is absent, [] or {}.
  bool IsBool(const std::string& key) const;

  std::optional<bool> Bool(const std::string& key) const;
  std::optional<int> Int(const std::string& key, int low, int high) const;
  std::optional<double> Number(const std::string& key, double low, double high) const;
  std::optional<std::string> String(const std::string& key) const;
  JsonFields Object(const std::string& key) const;  // An absent object reads as an empty one.
  // A single value reads as a list of one.
  std::vector<int64_t> Ints(const std::string& key) const;
  std::vector<std::string> Strings(const std::string& key) const;
  // These may be infinity, in either of the ways in which transformers writes it.
  std::vector<double> Numbers(const std::string& key) const;

  // These record a problem with a field: that it is missing, invalid or not implemented.
  void Require(const std::string& key) const;
  void Reject(const std::string& key, std::string_view problem) const;
  void RefuseUnsupported(const std::string& key, std::string_view advice) const;

  Status status() const;

 private:
  struct Document;

  JsonFields(std::shared_ptr<Document> document, const nlohmann::json* object, std::string prefix);

  const nlohmann::json* Find(const std::string& key) const;
  // Returns the key's full name for an error, with its value unless that is a list or an object.
  std::string Show(const std::string& key) const;
  template <typename T, typename Check>
  std::optional<T> One(const std::string& key, Check check, std::string_view expected) const;
  template <typename T, typename Check>
  std::vector<T> Many(const std::string& key, Check check, std::string_view expected) const;

  std::shared_ptr<Document> document_;
  const nlohmann::json* object_;  // It points into `document_`, or is null for an absent object.
  std::string prefix_;            // The keys that lead to this object, for errors.
};

}  // namespace rekindle
