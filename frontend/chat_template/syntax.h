// The syntax tree of a parsed template. It does not change after parsing, so any number of threads
// may evaluate it.
#pragma once

#include <deque>
#include <string_view>
#include <vector>

#include "frontend/chat_template/lexer.h"
#include "frontend/chat_template/operators.h"
#include "frontend/chat_template/value.h"

namespace rekindle::jinja {

using Block = std::vector<const Statement*>;

struct Expression {
  // The note beside each kind says what its `operands` are.
  enum class Kind {
    kLiteral,
    kVariable,
    kList,         // The items.
    kTuple,        // The items.
    kDict,         // A key, its value, and so on.
    kAttribute,    // The object.
    kItem,         // The object and the key.
    kSlice,        // The object, start, stop and step.
    kNot,          // The value to negate.
    kAnd,          // The left and the right value.
    kOr,           // The left and the right value.
    kCalculation,  // The left and the right value.
    kComparison,   // The compared values, one more than there are `operators`.
    kConditional,  // The condition, the result if it holds, and the result if not.
    kBuiltin,      // The filtered or tested value, or a method's object; then the arguments.
    kCall,         // The macro or function; then the arguments.
    kCapture,      // No operands. The value is the text that `body` writes.
  };

  Kind kind = Kind::kLiteral;
  int line = 0;
  std::vector<const Expression*> operands;

  Value literal;
  std::string_view name;  // The name of a variable or an attribute.
  std::vector<Operator> operators;
  const Builtin* builtin = nullptr;
  // The names of the keyword arguments, which are the last operands.
  std::vector<std::string_view> argument_names;
  Block body;
};

struct Statement {
  enum class Kind { kOutput, kIf, kFor, kSet, kMacro, kBreak, kContinue };

  struct Parameter {
    std::string_view name;
    const Expression* fallback;
  };

  Kind kind = Kind::kOutput;
  int line = 0;
  const Expression* target = nullptr;     // A variable, a namespace's attribute, or a tuple.
  const Expression* value = nullptr;      // The value that is written, assigned or looped over.
  const Expression* condition = nullptr;  // The condition of an `if`, or the filter of a `for`.
  Block body;
  Block otherwise;
  std::vector<Parameter> parameters;
};

// A whole parsed template. It owns every node and, in `tokens`, the text that the nodes point to.
struct Program {
  std::vector<Token> tokens;
  std::deque<Expression> expressions;
  std::deque<Statement> statements;
  Block body;
};

}  // namespace rekindle::jinja
