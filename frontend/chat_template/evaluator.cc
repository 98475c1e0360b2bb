#include "frontend/chat_template/evaluator.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "frontend/chat_template/access.h"
#include "frontend/chat_template/builtins.h"
#include "frontend/chat_template/operators.h"
#include "frontend/chat_template/printer.h"

namespace rekindle::jinja {
namespace {

// A macro, a captured block and each pass of a loop have a scope of their own, while an `if` has
// none. Scopes are shared pointers because a macro keeps the scope in which it was defined.
using ScopePtr = std::shared_ptr<Scope>;

ScopePtr ScopeWithin(std::shared_ptr<const Scope> parent) {
  auto scope = std::make_shared<Scope>();
  scope->parent = std::move(parent);
  return scope;
}

void Define(Scope& scope, std::string_view name, const Value& value) {
  for (auto& variable : scope.variables) {
    if (variable.first == name) {
      variable.second = value;
      return;
    }
  }
  scope.variables.emplace_back(name, value);
}

// How a block ended.
enum class Flow { kNormal, kBreak, kContinue };

class Evaluator {
 public:
  Evaluator(const Dict& variables, Heap& heap) : variables_(variables), heap_(heap) {}

  StatusOr<AuthoredText> Run(const Program& program) {
    AuthoredText out;
    const Status status = Execute(program.body, ScopeWithin(nullptr), out).status();
    if (!status.ok()) return InvalidArgument("line {}: {}", failed_line_, Message(status));
    return out;
  }

 private:
  // Returns `result`. If it is the first error, which is the innermost one, records `line` for it.
  template <typename T>
  StatusOr<T> At(int line, StatusOr<T> result) {
    if (!result.ok() && failed_line_ == 0) failed_line_ = line;
    return result;
  }

  StatusOr<Flow> Execute(const Block& block, const ScopePtr& scope, AuthoredText& out) {
    const Heap::Level level(heap_);
    for (const Statement* statement : block) {
      ASSIGN_OR_RETURN(const Flow flow, At(statement->line, Execute(*statement, scope, out)));
      if (flow != Flow::kNormal) return flow;
    }
    return Flow::kNormal;
  }

  StatusOr<Flow> Execute(const Statement& statement, const ScopePtr& scope, AuthoredText& out) {
    RETURN_IF_ERROR(heap_.Step());
    switch (statement.kind) {
      case Statement::Kind::kOutput: {
        ASSIGN_OR_RETURN(const Value value, Evaluate(*statement.value, scope));
        ASSIGN_OR_RETURN(const Text text, ToText(heap_, value));
        RETURN_IF_ERROR(heap_.Append(out, text));
        break;
      }
      case Statement::Kind::kIf: {
        ASSIGN_OR_RETURN(const Value condition, Evaluate(*statement.condition, scope));
        return Execute(condition.truthy() ? statement.body : statement.otherwise, scope, out);
      }
      case Statement::Kind::kFor:
        return ExecuteLoop(statement, scope, out);
      case Statement::Kind::kSet: {
        ASSIGN_OR_RETURN(const Value value, Evaluate(*statement.value, scope));
        RETURN_IF_ERROR(Assign(*statement.target, value, *scope));
        break;
      }
      case Statement::Kind::kMacro:
        Define(*scope, statement.target->name, heap_.NewMacro(statement, scope));
        break;
      case Statement::Kind::kBreak:
        return Flow::kBreak;
      case Statement::Kind::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNormal;
  }

  StatusOr<Flow> ExecuteLoop(const Statement& statement, const ScopePtr& scope, AuthoredText& out) {
    ASSIGN_OR_RETURN(const Value sequence, Evaluate(*statement.value, scope));
    ASSIGN_OR_RETURN(auto candidates, Iterate(heap_, sequence));
    Loop& loop = *heap_.NewLoop();
    const absl::Cleanup forget = [&] { loop.fetch = nullptr; };
    if (statement.condition == nullptr) {
      loop.items = candidates;
    } else {
      loop.fetch = [&](size_t count) { return Fetch(statement, scope, candidates, count, loop); };
    }

    const ScopePtr inner = ScopeWithin(scope);
    // Jinja runs a loop's `else` unless some pass has run to its end.
    bool finished_a_pass = false;
    for (size_t index = 0;; ++index) {
      RETURN_IF_ERROR(loop.Fetch(index + 1));
      if (index >= loop.items.size()) break;
      loop.index = index;
      inner->variables.assign(1, {"loop", &loop});
      RETURN_IF_ERROR(Assign(*statement.target, loop.items[index], *inner));
      ASSIGN_OR_RETURN(const Flow flow, Execute(statement.body, inner, out));
      if (flow == Flow::kBreak) break;
      finished_a_pass = finished_a_pass || flow == Flow::kNormal;
    }
    if (finished_a_pass) return Flow::kNormal;
    return Execute(statement.otherwise, ScopeWithin(scope), out);
  }

  // Moves the `candidates` that meet the loop's condition into `loop`, until it has `count` items.
  Status Fetch(const Statement& statement, const ScopePtr& scope,
               std::span<const Value>& candidates, size_t count, Loop& loop) {
    const ScopePtr inner = ScopeWithin(scope);
    while (loop.kept.size() < count && !candidates.empty()) {
      const Value candidate = candidates.front();
      candidates = candidates.subspan(1);
      RETURN_IF_ERROR(Assign(*statement.target, candidate, *inner));
      ASSIGN_OR_RETURN(const Value condition, Evaluate(*statement.condition, inner));
      if (!condition.truthy()) continue;
      RETURN_IF_ERROR(heap_.Push(loop.kept, candidate));
      loop.items = loop.kept;
    }
    return OkStatus();
  }

  Status Assign(const Expression& target, const Value& value, Scope& scope) {
    RETURN_IF_ERROR(heap_.Step());
    if (target.kind == Expression::Kind::kVariable) {
      Define(scope, target.name, value);
      return OkStatus();
    }
    if (target.kind == Expression::Kind::kAttribute) {
      const Value object = LookUp(target.operands[0]->name, scope);
      if (!object.is<Namespace>()) return WrongType(object, "a namespace");
      return heap_.Set(*object.as<Namespace>()->attributes, Text{target.name}, value);
    }
    ASSIGN_OR_RETURN(const auto items, Iterate(heap_, value));
    if (items.size() != target.operands.size()) {
      return InvalidArgument("cannot unpack {} values into {}", items.size(),
                             target.operands.size());
    }
    for (size_t i = 0; i < items.size(); ++i) {
      RETURN_IF_ERROR(Assign(*target.operands[i], items[i], scope));
    }
    return OkStatus();
  }

  Value LookUp(std::string_view name, const Scope& innermost) const {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent.get()) {
      for (const auto& variable : scope->variables) {
        if (variable.first == name) return variable.second;
      }
    }
    if (const Value* given = variables_.Find(Text{name})) return *given;
    if (const Builtin* function = FindFunction(name)) return function;
    return Undefined{name};
  }

  StatusOr<Value> Evaluate(const Expression& expression, const ScopePtr& scope) {
    const Heap::Level level(heap_);
    return At(expression.line, EvaluateLazily(expression, scope));
  }

  // Evaluates the kinds of expression that have no operands or that may skip some of them.
  StatusOr<Value> EvaluateLazily(const Expression& expression, const ScopePtr& scope) {
    RETURN_IF_ERROR(heap_.Step());
    const std::vector<const Expression*>& operands = expression.operands;
    switch (expression.kind) {
      case Expression::Kind::kLiteral:
        return expression.literal;
      case Expression::Kind::kVariable:
        return LookUp(expression.name, *scope);
      case Expression::Kind::kCapture:
        return Capture(expression.body, ScopeWithin(scope));
      case Expression::Kind::kAnd:
      case Expression::Kind::kOr: {
        ASSIGN_OR_RETURN(const Value left, Evaluate(*operands[0], scope));
        if (left.truthy() == (expression.kind == Expression::Kind::kOr)) return left;
        return Evaluate(*operands[1], scope);
      }
      case Expression::Kind::kConditional: {
        ASSIGN_OR_RETURN(const Value condition, Evaluate(*operands[0], scope));
        return Evaluate(*operands[condition.truthy() ? 1 : 2], scope);
      }
      case Expression::Kind::kComparison:
        return EvaluateComparison(expression, scope);
      default: {
        std::vector<Value> values;
        values.reserve(operands.size());
        for (const Expression* operand : operands) {
          ASSIGN_OR_RETURN(values.emplace_back(), Evaluate(*operand, scope));
        }
        return Combine(expression, std::move(values));
      }
    }
  }

  StatusOr<Value> EvaluateComparison(const Expression& chain, const ScopePtr& scope) {
    ASSIGN_OR_RETURN(Value left, Evaluate(*chain.operands[0], scope));
    for (size_t i = 0; i < chain.operators.size(); ++i) {
      ASSIGN_OR_RETURN(const Value right, Evaluate(*chain.operands[i + 1], scope));
      ASSIGN_OR_RETURN(const bool holds, Compare(heap_, chain.operators[i], left, right));
      if (!holds) return false;
      left = right;
    }
    return true;
  }

  StatusOr<Value> Combine(const Expression& expression, std::vector<Value> values) {
    switch (expression.kind) {
      case Expression::Kind::kList:
        return heap_.NewList(std::move(values));
      case Expression::Kind::kTuple:
        return heap_.NewList(std::move(values), List::Type::kTuple);
      case Expression::Kind::kDict: {
        Dict* dict = heap_.NewDict();
        for (size_t i = 0; i < values.size(); i += 2) {
          RETURN_IF_ERROR(heap_.Set(*dict, values[i], values[i + 1]));
        }
        return dict;
      }
      case Expression::Kind::kAttribute:
        return GetAttribute(values[0], expression.name);
      case Expression::Kind::kItem:
        return GetItem(heap_, values[0], values[1]);
      case Expression::Kind::kSlice:
        return GetSlice(heap_, values[0], values[1], values[2], values[3]);
      case Expression::Kind::kNot:
        return !values[0].truthy();
      case Expression::Kind::kCalculation:
        return Calculate(heap_, expression.operators[0], values[0], values[1]);
      default:
        return EvaluateCall(expression, values);
    }
  }

  StatusOr<Value> EvaluateCall(const Expression& call, const std::vector<Value>& values) {
    const size_t first_named = values.size() - call.argument_names.size();
    Arguments arguments{{values.data() + 1, values.data() + first_named}, {}};
    for (size_t i = first_named; i < values.size(); ++i) {
      arguments.named.emplace_back(call.argument_names[i - first_named], values[i]);
    }
    const Value& head = values[0];
    if (call.builtin != nullptr) return Invoke(heap_, *call.builtin, head, arguments);
    if (const auto* macro = head.pointer<const Macro>()) return CallMacro(*macro, arguments);
    if (const auto* function = head.pointer<const Builtin>()) {
      return CheckAndInvoke(heap_, *function, {}, arguments);
    }
    return WrongType(head, fmt::format("'{}' to be a macro or a function", call.operands[0]->name));
  }

  StatusOr<Value> CallMacro(const Macro& macro, const Arguments& arguments) {
    const Statement& definition = *macro.definition;
    const ScopePtr scope = ScopeWithin(macro.scope);
    size_t used = 0;
    for (size_t i = 0; i < definition.parameters.size(); ++i) {
      const Statement::Parameter& parameter = definition.parameters[i];
      const Value* given = arguments.Find(i, parameter.name);
      used += given == nullptr ? 0 : 1;
      ASSIGN_OR_RETURN(const Value value,
                       given == nullptr ? Evaluate(*parameter.fallback, scope) : *given);
      Define(*scope, parameter.name, value);
    }
    if (used != arguments.positional.size() + arguments.named.size()) {
      return InvalidArgument("the macro '{}' does not take these arguments",
                             definition.target->name);
    }
    return Capture(definition.body, scope);
  }

  StatusOr<Value> Capture(const Block& body, const ScopePtr& scope) {
    AuthoredText out;
    RETURN_IF_ERROR(Execute(body, scope, out).status());
    return heap_.NewText(std::move(out));
  }

  const Dict& variables_;
  Heap& heap_;
  int failed_line_ = 0;
};

}  // namespace

StatusOr<AuthoredText> Run(const Program& program, const Dict& variables, Heap& heap) {
  return Evaluator(variables, heap).Run(program);
}

}  // namespace rekindle::jinja
