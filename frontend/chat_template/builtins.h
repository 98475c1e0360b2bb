// The filters, tests, methods and functions that a template can name.
#pragma once

#include <array>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "frontend/chat_template/heap.h"
#include "frontend/chat_template/value.h"

namespace rekindle::jinja {

struct Arguments {
  std::vector<Value> positional;
  std::vector<std::pair<std::string_view, Value>> named;

  // Returns the argument at position `index`, or else the one called `name`, or else null.
  const Value* Find(size_t index, std::string_view name) const;
};

// One call of a builtin.
struct Call {
  Heap& heap;
  const Builtin& builtin;
  Value self;  // The value that is filtered or tested, or the object of the method.
  const Arguments& arguments;

  // Returns the argument for the builtin's parameter of that index, or `otherwise` if none was
  // given.
  Value Get(size_t parameter, const Value& otherwise = {}) const;
};

struct Builtin {
  std::string_view name;
  StatusOr<Value> (*function)(const Call&);
  std::array<std::string_view, 4> parameters = {};
  size_t required = 0;
  bool variadic = false;  // Whether it accepts arguments beyond `parameters`.
};

// Each of these returns null if no builtin of that name is implemented.
const Builtin* FindFilter(std::string_view name);
const Builtin* FindTest(std::string_view name);
const Builtin* FindMethod(std::string_view name);
const Builtin* FindFunction(std::string_view name);

// FindFilter() searches these two tables.
std::span<const Builtin> ScalarFilters();
std::span<const Builtin> SequenceFilters();

const Builtin* FindIn(std::span<const Builtin> table, std::string_view name);

// Checks that `builtin` accepts `positional` arguments by position, plus those in `names`.
Status CheckArguments(const Builtin& builtin, size_t positional,
                      std::span<const std::string_view> names);

// The arguments must have passed CheckArguments().
StatusOr<Value> Invoke(Heap& heap, const Builtin& builtin, const Value& self,
                       const Arguments& arguments);

// Use this for a call whose arguments could not be checked when the template was loaded.
StatusOr<Value> CheckAndInvoke(Heap& heap, const Builtin& builtin, const Value& self,
                               const Arguments& arguments);

}  // namespace rekindle::jinja
