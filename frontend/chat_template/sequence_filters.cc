// The Jinja filters that iterate over their input, such as `map`, `select` and `sort`.
#include <algorithm>
#include <charconv>

#include "frontend/chat_template/access.h"
#include "frontend/chat_template/builtins.h"
#include "frontend/chat_template/operators.h"
#include "frontend/chat_template/printer.h"
#include "frontend/chat_template/text.h"

namespace rekindle::jinja {
namespace {

using KeyedItems = std::vector<std::pair<Value, Value>>;

// Returns the part of `item` at a path such as "function.name" or "0". If `path` is None, that is
// `item` itself. Unless `fallback` is None, it replaces any undefined value along the path.
StatusOr<Value> Follow(Heap& heap, Value item, const Value& path, const Value& fallback = {}) {
  if (path.is<None>()) return item;
  ASSIGN_OR_RETURN(const Text text, ToText(heap, path));
  for (size_t start = 0; start <= text.view.size();) {
    const std::string_view part = text.view.substr(start, text.view.find('.', start) - start);
    start += part.size() + 1;
    RETURN_IF_ERROR(heap.Scan(part.size()));
    uint32_t index = 0;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), index);
    const bool is_index = error == std::errc() && end == part.data() + part.size();
    ASSIGN_OR_RETURN(item, GetItem(heap, item, is_index ? Value(int64_t{index}) : Text{part}));
    if (item.is<Undefined>() && !fallback.is<None>()) item = fallback;
  }
  return item;
}

// Returns a (key, item) pair for each item of `sequence`. Items are sorted or compared by the key.
StatusOr<KeyedItems> WithKeys(Heap& heap, const Value& sequence, const Value& case_sensitive,
                              const Value& path) {
  ASSIGN_OR_RETURN(const auto items, Iterate(heap, sequence));
  KeyedItems keyed;
  for (const Value& item : items) {
    RETURN_IF_ERROR(heap.Step());
    ASSIGN_OR_RETURN(Value key, Follow(heap, item, path));
    if (key.is<Text>() && !case_sensitive.truthy()) {
      key = heap.NewText(ChangeCase(*key.as<Text>(), LetterCase::kLower));
    }
    keyed.emplace_back(key, item);
  }
  return keyed;
}

StatusOr<Value> Sorted(Heap& heap, KeyedItems keyed, const Value& reverse) {
  RETURN_IF_ERROR(SortByKey(heap, keyed, reverse.truthy()));
  std::vector<Value> items;
  items.reserve(keyed.size());
  for (const auto& [key, item] : keyed) items.push_back(item);
  return heap.NewList(std::move(items));
}

StatusOr<Value> Sort(const Call& call) {
  ASSIGN_OR_RETURN(KeyedItems keyed, WithKeys(call.heap, call.self, call.Get(1), call.Get(2)));
  // Jinja wraps each key in a list. Lists skip equal items when they are compared, so equal keys
  // are accepted even if their type has no order.
  for (auto& [key, item] : keyed) key = call.heap.NewList({key});
  return Sorted(call.heap, std::move(keyed), call.Get(0));
}

StatusOr<Value> DictSort(const Call& call) {
  ASSIGN_OR_RETURN(const Value pairs, Invoke(call.heap, *FindMethod("items"), call.self, {}));
  ASSIGN_OR_RETURN(const Text by, ExpectText(call.Get(1, Text{"key"})));
  if (by.view != "key" && by.view != "value") return InvalidArgument("sort by 'key' or 'value'");
  const Text path{by.view == "key" ? "0" : "1"};
  ASSIGN_OR_RETURN(KeyedItems keyed, WithKeys(call.heap, pairs, call.Get(0), path));
  return Sorted(call.heap, std::move(keyed), call.Get(2));
}

template <Operator kBetter>
StatusOr<Value> Best(const Call& call) {
  ASSIGN_OR_RETURN(const KeyedItems keyed,
                   WithKeys(call.heap, call.self, call.Get(0), call.Get(1)));
  if (keyed.empty()) return Undefined{"an item"};
  size_t best = 0;
  for (size_t i = 1; i < keyed.size(); ++i) {
    ASSIGN_OR_RETURN(const bool better,
                     Compare(call.heap, kBetter, keyed[i].first, keyed[best].first));
    if (better) best = i;
  }
  return keyed[best].second;
}

StatusOr<Value> Unique(const Call& call) {
  ASSIGN_OR_RETURN(const KeyedItems keyed,
                   WithKeys(call.heap, call.self, call.Get(0), call.Get(1)));
  Dict seen;
  std::vector<Value> items;
  for (const auto& [key, item] : keyed) {
    RETURN_IF_ERROR(call.heap.Set(seen, key, {}));
    if (seen.entries().size() > items.size()) items.push_back(item);
  }
  return call.heap.NewGenerator(std::move(items));
}

StatusOr<Value> Sum(const Call& call) {
  ASSIGN_OR_RETURN(const KeyedItems keyed, WithKeys(call.heap, call.self, true, call.Get(0)));
  Value sum = call.Get(1, int64_t{0});
  for (const auto& [term, item] : keyed) {
    RETURN_IF_ERROR(call.heap.Step());
    ASSIGN_OR_RETURN(sum, Calculate(call.heap, Operator::kAdd, sum, term));
  }
  return sum;
}

StatusOr<Value> JoinFilter(const Call& call) {
  ASSIGN_OR_RETURN(const Text separator, ToText(call.heap, call.Get(0, Text{""})));
  ASSIGN_OR_RETURN(const KeyedItems keyed, WithKeys(call.heap, call.self, true, call.Get(1)));
  AuthoredText joined;
  for (size_t i = 0; i < keyed.size(); ++i) {
    ASSIGN_OR_RETURN(const Text text, ToText(call.heap, keyed[i].first));
    if (i > 0) RETURN_IF_ERROR(call.heap.Append(joined, separator));
    RETURN_IF_ERROR(call.heap.Append(joined, text));
  }
  return call.heap.NewText(std::move(joined));
}

// Applies the filter or test that the positional argument at `index` names, passing it the
// arguments after that.
StatusOr<Value> Delegate(const Call& call, size_t index, const Builtin* (*find)(std::string_view),
                         const Value& item) {
  const std::vector<Value>& given = call.arguments.positional;
  ASSIGN_OR_RETURN(const Text name, ExpectText(given[index]));
  const Builtin* builtin = find(name.view);
  if (builtin == nullptr) return InvalidArgument("'{:.80}' is not supported", name.view);
  const Arguments rest{{given.data() + index + 1, given.data() + given.size()},
                       call.arguments.named};
  return CheckAndInvoke(call.heap, *builtin, item, rest);
}

// `map` and `select` treat any false value, such as None, as an empty sequence.
StatusOr<std::span<const Value>> ItemsIfAny(const Call& call) {
  return Iterate(call.heap, call.self.truthy() ? call.self : Undefined{});
}

StatusOr<Value> Map(const Call& call) {
  ASSIGN_OR_RETURN(const auto items, ItemsIfAny(call));
  std::vector<Value> mapped;
  for (const Value& item : items) {
    ASSIGN_OR_RETURN(const Value result, call.arguments.positional.empty()
                                             ? Follow(call.heap, item, call.Get(0), call.Get(1))
                                             : Delegate(call, 0, FindFilter, item));
    RETURN_IF_ERROR(call.heap.Push(mapped, result));
  }
  return call.heap.NewGenerator(std::move(mapped));
}

StatusOr<Value> Select(const Call& call) {
  const bool wanted = call.builtin.name.starts_with("select");
  const bool by_attribute = call.builtin.name.ends_with("attr");
  const size_t test_index = by_attribute ? 1 : 0;
  ASSIGN_OR_RETURN(const auto items, ItemsIfAny(call));
  std::vector<Value> kept;
  for (const Value& item : items) {
    RETURN_IF_ERROR(call.heap.Step());
    ASSIGN_OR_RETURN(Value verdict, Follow(call.heap, item, by_attribute ? call.Get(0) : None{}));
    if (test_index < call.arguments.positional.size()) {
      ASSIGN_OR_RETURN(verdict, Delegate(call, test_index, FindTest, verdict));
    }
    if (verdict.truthy() == wanted) kept.push_back(item);
  }
  return call.heap.NewGenerator(std::move(kept));
}

StatusOr<Value> Count(const Call& call) { return Length(call.heap, call.self); }

StatusOr<Value> First(const Call& call) {
  ASSIGN_OR_RETURN(const auto items, Iterate(call.heap, call.self));
  if (items.empty()) return Undefined{"the first item"};
  if (auto* generator = call.self.pointer<Generator>()) generator->remaining = items.subspan(1);
  return items.front();
}

StatusOr<Value> Last(const Call& call) {
  if (call.self.is<Generator*>()) return WrongType(call.self, "a sequence");
  ASSIGN_OR_RETURN(const auto items, Iterate(call.heap, call.self));
  return items.empty() ? Undefined{"the last item"} : items.back();
}

StatusOr<Value> ToList(const Call& call) {
  ASSIGN_OR_RETURN(const auto items, Iterate(call.heap, call.self));
  return List{items.data(), items.size()};
}

StatusOr<Value> Items(const Call& call) {
  if (call.self.is<Undefined>()) return call.heap.NewGenerator({});
  ASSIGN_OR_RETURN(const Value view, Invoke(call.heap, *FindMethod("items"), call.self, {}));
  const std::span<const Value> pairs = view.as<List>()->items();
  return call.heap.NewGenerator({pairs.begin(), pairs.end()});
}

StatusOr<Value> Reverse(const Call& call) {
  if (call.self.is<Text>()) return GetSlice(call.heap, call.self, {}, {}, int64_t{-1});
  ASSIGN_OR_RETURN(const auto items, Iterate(call.heap, call.self));
  std::vector<Value> reversed(items.rbegin(), items.rend());
  if (call.self.is<Generator*>()) return call.heap.NewList(std::move(reversed));
  return call.heap.NewGenerator(std::move(reversed));
}

constexpr Builtin kSequenceFilters[] = {
    {"count", Count},
    {"dictsort", DictSort, {"case_sensitive", "by", "reverse"}},
    {"first", First},
    {"items", Items},
    {"join", JoinFilter, {"d", "attribute"}},
    {"last", Last},
    {"length", Count},
    {"list", ToList},
    {"map", Map, {"attribute", "default"}, 1, /*variadic=*/true},
    {"max", Best<Operator::kGreater>, {"case_sensitive", "attribute"}},
    {"min", Best<Operator::kLess>, {"case_sensitive", "attribute"}},
    {"reject", Select, {}, 0, /*variadic=*/true},
    {"rejectattr", Select, {"attribute"}, 1, /*variadic=*/true},
    {"reverse", Reverse},
    {"select", Select, {}, 0, /*variadic=*/true},
    {"selectattr", Select, {"attribute"}, 1, /*variadic=*/true},
    {"sort", Sort, {"reverse", "case_sensitive", "attribute"}},
    {"sum", Sum, {"attribute", "start"}},
    {"unique", Unique, {"case_sensitive", "attribute"}},
};

}  // namespace

std::span<const Builtin> SequenceFilters() { return kSequenceFilters; }

}  // namespace rekindle::jinja
