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

// A view of one field of a request's JSON body, such as messages[2].content, with typed and
// range-checked accessors. A field that is null counts as absent.
//
// Reading a value of the wrong type or range returns nothing, and records an error that names the
// field. All the fields of a body share one Status, which keeps only the first error. So a caller
// can read every field and then check status() once. The fields of one body must be used by one
// thread at a time.
class RequestField {
 public:
  // Makes the field for the whole body. The three arguments must outlive every field reached from
  // it.
  RequestField(const OrderedJson& body, Status& error,
               const RequestLimits& limits = kDefaultRequestLimits)
      : RequestField(&body, "", &error, &limits) {}

  const std::string& path() const { return path_; }
  bool present() const { return value_ != nullptr; }
  bool is_string() const;
  bool is_array() const;
  // Returns whether the value equals the JSON text `json`.
  bool Is(std::string_view json) const;
  // The field must be present().
  const OrderedJson& json() const { return *value_; }

  RequestField operator[](std::string_view key) const;
  RequestField Item(size_t index) const;
  // Returns this field, and records an error if it is absent.
  RequestField Required() const;
  // Returns a field with the same path and another value, such as JSON that was parsed from this
  // field's string. `value` must outlive the result.
  RequestField WithValue(const OrderedJson& value) const {
    return {&value, path_, error_, limits_};
  }

  std::optional<bool> Bool() const;
  std::optional<std::string_view> String() const;
  std::optional<int> Integer(int min, int max) const;
  std::optional<float> Number(double min, double max) const;
  // Accepts any signed or unsigned 64-bit integer, and returns its bits.
  std::optional<uint64_t> Integer64() const;
  std::vector<Token> Tokens(int vocab_size) const;
  std::vector<RequestField> Items(size_t max_count) const;
  std::vector<std::pair<std::string_view, RequestField>> Members(size_t max_count) const;

  // Records `error`, with this field's path as the parameter at fault.
  void RecordError(const Status& error) const;
  // These record the message "<path> <complaint>", as kInvalidArgument or as kUnimplemented.
  void Invalid(std::string_view complaint) const;
  void Unsupported(std::string_view complaint) const;

  // Returns the first error that was recorded anywhere in the body.
  const Status& status() const { return *error_; }
  const RequestLimits& limits() const { return *limits_; }

 private:
  RequestField(const OrderedJson* value, std::string path, Status* error,
               const RequestLimits* limits);

  RequestField Member(std::string_view key, const OrderedJson* value) const;
  // Returns `matches`. If it is false and the field is present, records that the value must be
  // `wanted`.
  bool Expect(bool matches, std::string_view wanted) const;
  bool HasAtMost(size_t max_count) const;

  const OrderedJson* value_;
  std::string path_;
  Status* error_;
  const RequestLimits* limits_;
};

}  // namespace rekindle
