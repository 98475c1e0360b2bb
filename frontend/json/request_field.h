#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/token.h"
#include "frontend/json/json.h"

namespace rekindle {

// Attaches to `error` the path of the request's field that is at fault. An error response reports
// it as `param`.
Status WithParam(Status error, std::string_view param);
// Returns the path that WithParam() attached, or an empty text.
std::string ParamOf(const Status& error);

// One place in a request's body, such as messages[2].content. Null counts as absent. Reading a
// value of the wrong type or range gives nothing and records an error that names the place; only
// the first is kept, so a parser reads on and checks once.
class RequestField {
 public:
  // The whole body. All three must outlive every Field reached from this one.
  RequestField(const OrderedJson& body, Status& error,
               const RequestLimits& limits = kDefaultRequestLimits)
      : RequestField(&body, "", &error, &limits) {}

  const std::string& path() const { return path_; }
  bool present() const { return value_ != nullptr; }
  bool is_string() const;
  bool is_array() const;
  // Whether the value equals that written in `json`.
  bool Is(std::string_view json) const;
  // Only if present().
  const OrderedJson& json() const { return *value_; }

  RequestField operator[](std::string_view key) const;
  RequestField Item(size_t index) const;
  // This field, after recording an error if it is absent.
  RequestField Required() const;
  // The same place with another value, such as the JSON in its string. `value` must outlive it.
  RequestField WithValue(const OrderedJson& value) const {
    return {&value, path_, error_, limits_};
  }

  std::optional<bool> Bool() const;
  std::optional<std::string_view> String() const;
  std::optional<int> Integer(int min, int max) const;
  std::optional<float> Number(double min, double max) const;
  // Any integer of 64 bits, signed or not.
  std::optional<uint64_t> Integer64() const;
  std::vector<Token> Tokens(int vocab_size) const;
  std::vector<RequestField> Items(size_t max_count) const;
  std::vector<std::pair<std::string_view, RequestField>> Members(size_t max_count) const;

  // Records `error`, with this field as its `param`.
  void RecordError(const Status& error) const;
  // Each records "<place> <complaint>".
  void Invalid(std::string_view complaint) const;
  void Unsupported(std::string_view complaint) const;

  // The first error of the whole body.
  const Status& status() const { return *error_; }
  const RequestLimits& limits() const { return *limits_; }

 private:
  RequestField(const OrderedJson* value, std::string path, Status* error,
               const RequestLimits* limits);

  RequestField Member(std::string_view key, const OrderedJson* value) const;
  // Returns `matches`, and records an error if a value is present and does not.
  bool Expect(bool matches, std::string_view wanted) const;
  bool HasAtMost(size_t max_count) const;

  const OrderedJson* value_;
  std::string path_;
  Status* error_;
  const RequestLimits* limits_;
};

}  // namespace rekindle
