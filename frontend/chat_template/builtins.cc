#include "frontend/chat_template/builtins.h"

#include <algorithm>
#include <ctime>

#include "frontend/chat_template/access.h"
#include "frontend/chat_template/operators.h"
#include "frontend/chat_template/printer.h"

namespace rekindle::jinja {
namespace {

template <typename... Types>
StatusOr<Value> IsAnyOf(const Call& call) {
  return (call.self.is<Types>() || ...);
}

template <bool kWanted>
StatusOr<Value> IsBool(const Call& call) {
  return call.self.is<bool>() && call.self.truthy() == kWanted;
}

template <Operator kOperator>
StatusOr<Value> Compares(const Call& call) {
  return Compare(call.heap, kOperator, call.self, call.Get(0));
}

// Tests whether dividing by the argument, which defaults to 2, leaves `kRemainder`. This implements
// `even`, `odd` and `divisibleby`.
template <int64_t kRemainder>
StatusOr<Value> HasRemainder(const Call& call) {
  ASSIGN_OR_RETURN(const Value remainder,
                   Calculate(call.heap, Operator::kModulo, call.self, call.Get(0, int64_t{2})));
  return remainder.number() == kRemainder;
}

StatusOr<Value> IsDefined(const Call& call) { return !call.self.is<Undefined>(); }

StatusOr<Value> IsSequence(const Call& call) {
  if (const auto* list = call.self.as<List>()) return !list->is_dict_view();
  return IsAnyOf<Text, const Dict*, Undefined>(call);
}

StatusOr<Value> IsSameAs(const Call& call) {
  const Value other = call.Get(0);
  if (!other.is<bool>() && !other.is<None>()) return WrongType(other, "true, false or none");
  return call.self.type_name() == other.type_name() && call.self.truthy() == other.truthy();
}

constexpr Builtin kTests[] = {
    {"!=", Compares<Operator::kNotEqual>, {"other"}, 1},
    {"<", Compares<Operator::kLess>, {"other"}, 1},
    {"<=", Compares<Operator::kLessOrEqual>, {"other"}, 1},
    {"==", Compares<Operator::kEqual>, {"other"}, 1},
    {">", Compares<Operator::kGreater>, {"other"}, 1},
    {">=", Compares<Operator::kGreaterOrEqual>, {"other"}, 1},
    {"boolean", IsAnyOf<bool>},
    {"callable", IsAnyOf<const Macro*, const Builtin*, Method, Loop*, Undefined>},
    {"defined", IsDefined},
    {"divisibleby", HasRemainder<0>, {"num"}, 1},
    {"eq", Compares<Operator::kEqual>, {"other"}, 1},
    {"equalto", Compares<Operator::kEqual>, {"other"}, 1},
    {"even", HasRemainder<0>},
    {"false", IsBool<false>},
    {"float", IsAnyOf<double>},
    {"ge", Compares<Operator::kGreaterOrEqual>, {"other"}, 1},
    {"greaterthan", Compares<Operator::kGreater>, {"other"}, 1},
    {"gt", Compares<Operator::kGreater>, {"other"}, 1},
    {"in", Compares<Operator::kIn>, {"seq"}, 1},
    {"integer", IsAnyOf<int64_t, uint64_t>},
    {"iterable", IsAnyOf<Text, List, const Dict*, Generator*, Loop*, Undefined>},
    {"le", Compares<Operator::kLessOrEqual>, {"other"}, 1},
    {"lessthan", Compares<Operator::kLess>, {"other"}, 1},
    {"lt", Compares<Operator::kLess>, {"other"}, 1},
    {"mapping", IsAnyOf<const Dict*>},
    {"ne", Compares<Operator::kNotEqual>, {"other"}, 1},
    {"none", IsAnyOf<None>},
    {"number", IsAnyOf<bool, int64_t, uint64_t, double>},
    {"odd", HasRemainder<1>},
    {"sameas", IsSameAs, {"other"}, 1},
    {"sequence", IsSequence},
    {"string", IsAnyOf<Text>},
    {"true", IsBool<true>},
    {"undefined", IsAnyOf<Undefined>},
};

// Builds a dict as Python's dict() does, from another dict or a list of pairs, and from named
// arguments.
StatusOr<Dict*> DictOfArguments(const Call& call) {
  Dict* dict = call.heap.NewDict();
  for (Value source : call.arguments.positional) {
    if (const auto* other = source.pointer<const Dict>()) {
      ASSIGN_OR_RETURN(source, ViewOf(call.heap, *other, List::Type::kDictItems));
    }
    ASSIGN_OR_RETURN(const auto pairs, Iterate(call.heap, source));
    for (const Value& pair : pairs) {
      const auto* list = pair.as<List>();
      if (list == nullptr || list->size != 2) return WrongType(pair, "a key and a value");
      RETURN_IF_ERROR(call.heap.Set(*dict, list->data[0], list->data[1]));
    }
  }
  for (const auto& [name, value] : call.arguments.named) {
    RETURN_IF_ERROR(call.heap.Set(*dict, Text{name}, value));
  }
  return dict;
}

StatusOr<Value> MakeDict(const Call& call) {
  ASSIGN_OR_RETURN(const Dict* dict, DictOfArguments(call));
  return dict;
}

StatusOr<Value> MakeNamespace(const Call& call) {
  ASSIGN_OR_RETURN(Dict * attributes, DictOfArguments(call));
  return Namespace{attributes};
}

StatusOr<Value> MakeRange(const Call& call) {
  constexpr size_t kMaxSize = 100'000;  // Jinja's sandbox has the same limit.
  const bool has_start = call.arguments.positional.size() > 1;
  ASSIGN_OR_RETURN(int64_t next, ExpectInteger(has_start ? call.Get(0) : int64_t{0}));
  ASSIGN_OR_RETURN(const int64_t stop, ExpectInteger(call.Get(has_start ? 1 : 0)));
  ASSIGN_OR_RETURN(const int64_t step, ExpectInteger(call.Get(2, int64_t{1})));
  if (step == 0) return InvalidArgument("a range's step cannot be zero");
  std::vector<Value> numbers;
  while (step > 0 ? next < stop : next > stop) {
    if (numbers.size() == kMaxSize) return InvalidArgument("a range is longer than {}", kMaxSize);
    numbers.emplace_back(next);
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return call.heap.NewList(std::move(numbers), List::Type::kRange);
}

StatusOr<Value> RaiseException(const Call& call) {
  ASSIGN_OR_RETURN(const Text message, ToText(call.heap, call.Get(0)));
  return InvalidArgument("{}", message.view);
}

StatusOr<Value> StrftimeNow(const Call& call) {
  ASSIGN_OR_RETURN(const Text format, ExpectText(call.Get(0)));
  RETURN_IF_ERROR(call.heap.Scan(format.view.size()));
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  // strftime() returns 0 both for an empty result and for one that does not fit. The space before
  // the format keeps the result from being empty.
  std::array<char, 1024> buffer{};
  const size_t size =
      std::strftime(buffer.data(), buffer.size(), fmt::format(" {}", format.view).c_str(), &local);
  if (size == 0) return InvalidArgument("the date is longer than {} bytes", buffer.size());
  const Text date = format.ReplacedBy({buffer.data() + 1, size - 1});
  return call.heap.NewText(AuthoredText(date.view, date.author));
}

constexpr Builtin kFunctions[] = {
    {"dict", MakeDict, {}, 0, /*variadic=*/true},
    {"namespace", MakeNamespace, {}, 0, /*variadic=*/true},
    {"raise_exception", RaiseException, {"message"}, 1},
    {"range", MakeRange, {"start", "stop", "step"}, 1},
    {"strftime_now", StrftimeNow, {"format"}, 1},
};

}  // namespace

const Value* Arguments::Find(size_t index, std::string_view name) const {
  if (index < positional.size()) return &positional[index];
  for (const auto& argument : named) {
    if (argument.first == name) return &argument.second;
  }
  return nullptr;
}

Value Call::Get(size_t parameter, const Value& otherwise) const {
  const Value* given = arguments.Find(parameter, builtin.parameters[parameter]);
  return given == nullptr ? otherwise : *given;
}

const Builtin* FindIn(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

const Builtin* FindFilter(std::string_view name) {
  const Builtin* scalar = FindIn(ScalarFilters(), name);
  return scalar != nullptr ? scalar : FindIn(SequenceFilters(), name);
}

const Builtin* FindTest(std::string_view name) { return FindIn(kTests, name); }

const Builtin* FindFunction(std::string_view name) { return FindIn(kFunctions, name); }

Status CheckArguments(const Builtin& builtin, size_t positional,
                      std::span<const std::string_view> names) {
  const auto& parameters = builtin.parameters;
  for (size_t i = positional; i < builtin.required; ++i) {
    if (std::find(names.begin(), names.end(), parameters[i]) == names.end()) {
      return InvalidArgument("'{}' needs the argument '{}'", builtin.name, parameters[i]);
    }
  }
  if (builtin.variadic) return OkStatus();
  if (positional > parameters.size() || (positional > 0 && parameters[positional - 1].empty())) {
    return Unimplemented("'{}' with {} arguments is not supported", builtin.name, positional);
  }
  for (const std::string_view name : names) {
    if (std::find(parameters.begin() + positional, parameters.end(), name) == parameters.end()) {
      return Unimplemented("the argument '{}' of '{}' is not supported", name, builtin.name);
    }
  }
  return OkStatus();
}

StatusOr<Value> Invoke(Heap& heap, const Builtin& builtin, const Value& self,
                       const Arguments& arguments) {
  const Heap::Level level(heap);
  RETURN_IF_ERROR(heap.Step());
  return builtin.function({heap, builtin, self, arguments});
}

StatusOr<Value> CheckAndInvoke(Heap& heap, const Builtin& builtin, const Value& self,
                               const Arguments& arguments) {
  std::vector<std::string_view> names;
  names.reserve(arguments.named.size());
  for (const auto& [name, value] : arguments.named) names.push_back(name);
  RETURN_IF_ERROR(CheckArguments(builtin, arguments.positional.size(), names));
  return Invoke(heap, builtin, self, arguments);
}

}  // namespace rekindle::jinja
