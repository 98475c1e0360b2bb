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

  // The argument for a parameter, however it was passed; null if it was not.
  const Value* Find(size_t index, std::string_view name) const;
};

// What a builtin is given.
struct Call {
  Heap& heap;
  const Builtin& builtin;
  Value self;  // What is filtered or tested, or the method's object.
  const Arguments& arguments;

  // The argument for the parameter of that index.
  Value Get(size_t parameter, const Value& otherwise = {}) const;
};

struct Builtin {
  std::string_view name;
  StatusOr<Value> (*function)(const Call&);
  std::array<std::string_view, 4> parameters = {};
  size_t required = 0;
  bool variadic = false;  // Takes any further arguments.
};

// Each gives null for a name that we lack.
const Builtin* FindFilter(std::string_view name);
const Builtin* FindTest(std::string_view name);
const Builtin* FindMethod(std::string_view name);
const Builtin* FindFunction(std::string_view name);

// The two tables that FindFilter searches.
std::span<const Builtin> ScalarFilters();
std::span<const Builtin> SequenceFilters();

const Builtin* FindIn(std::span<const Builtin> table, std::string_view name);

// Whether `builtin` takes so many positional arguments, and these named ones.
Status CheckArguments(const Builtin& builtin, size_t positional,
                      std::span<const std::string_view> names);

// Needs arguments that pass CheckArguments.
StatusOr<Value> Invoke(Heap& heap, const Builtin& builtin, const Value& self,
                       const Arguments& arguments);

// For a call that could not be checked when the template was loaded.
StatusOr<Value> CheckAndInvoke(Heap& heap, const Builtin& builtin, const Value& self,
                               const Arguments& arguments);

}  // namespace rekindle::jinja
