#include "frontend/json/json.h"

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace rekindle {
namespace {

// Builds a JSON value from the parser's events. The library's own builder has no limits, and takes
// time quadratic in the number of an ordered object's keys.
class BoundedBuilder final : public nlohmann::json_sax<OrderedJson> {
 public:
  explicit BoundedBuilder(const RequestLimits& limits) : limits_(limits) {}

  StatusOr<OrderedJson> Take() {
    RETURN_IF_ERROR(error_);
    return std::move(root_);
  }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Add(value); }
  bool string(std::string& value) override { return Add(std::move(value)); }
  bool binary(binary_t& value) override { return Add(std::move(value)); }

  bool start_array(size_t /*size*/) override { return Open(); }
  bool end_array() override { return Add(Close().values); }

  bool start_object(size_t /*size*/) override { return Open(); }
  bool key(std::string& key) override {
    open_.back().keys.push_back(std::move(key));
    return true;
  }
  bool end_object() override {
    Container container = Close();
    OrderedJson::object_t object;
    object.reserve(container.keys.size());  // Reserving also keeps the pointers in `members` valid.
    absl::flat_hash_map<std::string_view, OrderedJson*> members;
    for (size_t i = 0; i < container.keys.size(); ++i) {
      OrderedJson*& member = members[container.keys[i]];
      if (member == nullptr) member = &object.emplace_back(container.keys[i], nullptr).second;
      *member = std::move(container.values[i]);  // If a key repeats, its last value wins.
    }
    return Add(std::move(object));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const OrderedJson::exception& error) override {
    std::string_view what = error.what();
    what.remove_prefix(what.find(' ') + 1);  // Drop the prefix "[json.exception.parse_error.101] ".
    return Fail(InvalidArgument("the body is not valid JSON: {}", Excerpt(what, 240)));
  }

 private:
  struct Container {
    std::vector<std::string> keys;  // An array has no keys.
    OrderedJson::array_t values;
  };

  bool Open() {
    if (open_.size() == limits_.json_depth) {
      return Fail(
          InvalidArgument("the body is nested more than {} levels deep", limits_.json_depth));
    }
    open_.emplace_back();
    return true;
  }

  Container Close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  bool Add(OrderedJson value) {
    if (++values_ > limits_.json_values) {
      return Fail(InvalidArgument("the body holds more than {} JSON values", limits_.json_values));
    }
    (open_.empty() ? root_ : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  bool Fail(Status error) {
    error_ = std::move(error);
    return false;
  }

  const RequestLimits& limits_;
  std::vector<Container> open_;
  size_t values_ = 0;
  OrderedJson root_;
  Status error_;
};

}  // namespace

StatusOr<std::shared_ptr<const OrderedJson>> ParseJsonBody(std::string_view body,
                                                           const RequestLimits& limits) {
  if (body.empty()) return InvalidArgument("the body is empty; send a JSON object");
  // The parser would take a NUL for the end of its input.
  if (body.find('\0') != std::string_view::npos) {
    return InvalidArgument("the body has NUL bytes, as UTF-16 does; send JSON in UTF-8");
  }
  BoundedBuilder builder(limits);
  OrderedJson::sax_parse(body, &builder);
  ASSIGN_OR_RETURN(OrderedJson root, builder.Take());
  if (!root.is_object()) return InvalidArgument("the body must be a JSON object");
  return std::make_shared<const OrderedJson>(std::move(root));
}

std::string QuoteJson(std::string_view text) {
  return OrderedJson(text).dump(-1, ' ', /*ensure_ascii=*/false,
                                OrderedJson::error_handler_t::replace);
}

std::string Excerpt(std::string_view text, size_t max_bytes) {
  return fmt::format("{}{}", text.substr(0, max_bytes), text.size() > max_bytes ? "..." : "");
}

}  // namespace rekindle
