#pragma once

#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "frontend/chat_template/syntax.h"

namespace rekindle::jinja {

// A cursor over a program's tokens, which parses expressions and adds them to the program. The
// statement parser in parser.cc drives it. After an error, line() is the line of the error. Not
// thread-safe.
class ExpressionParser {
 public:
  static constexpr int kMaxNesting = 200;

  // Counts one level of nesting while it lives. Every recursive path holds a Level, and returns its
  // status() if that is an error, so that no template can overflow the stack.
  class Level {
   public:
    explicit Level(ExpressionParser& parser) : parser_(parser) { ++parser_.nesting_; }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --parser_.nesting_; }

    Status status() const;

   private:
    ExpressionParser& parser_;
  };

  explicit ExpressionParser(Program& program) : program_(program) {}

  // Returns the line of the token that was taken last.
  int line() const { return program_.tokens[next_ == 0 ? 0 : next_ - 1].line; }

  const Token& Peek(size_t ahead = 0) const;
  const Token& Take();

  // Sees() tests for the symbol or name `text`. Accept() also takes the token if it matches, and
  // Expect() fails if it does not.
  bool Sees(std::string_view text, size_t ahead = 0) const;
  bool Accept(std::string_view text);
  Status Expect(std::string_view text);
  StatusOr<std::string_view> ExpectName();
  Status Unexpected(std::string_view wanted);

  Expression* New(Expression::Kind kind, std::vector<const Expression*> operands = {});
  Expression* NewLiteral(const Value& value);
  Expression* NewNamed(Expression::Kind kind, std::string_view name,
                       std::vector<const Expression*> operands = {});

  StatusOr<const Expression*> ParseExpression();

  // Parses one expression, or several with commas between them. Pass false for `conditional` where
  // an `if` after the expression belongs to the statement, as it does in a `for`.
  StatusOr<const Expression*> ParseTuple(bool conditional = true);

  // Parses a filter, `name(arguments)`, and applies it to `input`.
  StatusOr<const Expression*> ParseFilter(const Expression* input);

 private:
  using Result = StatusOr<const Expression*>;

  Result ParseLogic(Expression::Kind kind);
  Result ParseNot();
  Result ParseComparison();
  Result ParseCalculation(int precedence);
  Result ParseFiltered();
  Result ParseSigned();
  Result ParsePostfix();
  Result ParsePrimary();
  Result ParseNumber();
  Result ParseMembers(Expression::Kind kind, std::string_view closer);
  Result ParseDotted(const Expression* object);
  Result ParseSubscript(const Expression* object);
  Result ParseTest(const Expression* input);
  Result ParseBuiltin(const Builtin& builtin, const Expression* self);

  // Adds an argument list to `call` if the next token is `(`.
  Status ParseArguments(Expression& call);

  Program& program_;
  size_t next_ = 0;
  int nesting_ = 0;
};

}  // namespace rekindle::jinja
