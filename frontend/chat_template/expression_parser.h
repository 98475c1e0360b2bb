#pragma once

#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "frontend/chat_template/syntax.h"

namespace rekindle::jinja {

// Reads a program's tokens, and adds the expressions among them to it. After an error, line() is
// where that is.
class ExpressionParser {
 public:
  static constexpr int kMaxNesting = 200;

  // Every recursive path holds one, and returns its status if that is an error.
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

  // That of the token last taken.
  int line() const { return program_.tokens[next_ == 0 ? 0 : next_ - 1].line; }

  const Token& Peek(size_t ahead = 0) const;
  const Token& Take();

  // `text` is a symbol or a name.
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

  // An expression, or several with commas. Where `if` can follow it, it is not `conditional`.
  StatusOr<const Expression*> ParseTuple(bool conditional = true);

  // `name(arguments)`, applied to `input`.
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

  // Does nothing unless `(` is next.
  Status ParseArguments(Expression& call);

  Program& program_;
  size_t next_ = 0;
  int nesting_ = 0;
};

}  // namespace rekindle::jinja
