#include "frontend/chat_template/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "frontend/chat_template/builtins.h"

namespace rekindle::jinja {
namespace {

using Kind = Expression::Kind;
using Result = StatusOr<const Expression*>;

struct Infix {
  std::string_view symbol;
  Operator op;
  int precedence;
};

constexpr int kComparison = 0;
constexpr int kTightest = 4;
constexpr Infix kInfixes[] = {
    {"==", Operator::kEqual, kComparison},
    {"!=", Operator::kNotEqual, kComparison},
    {"<", Operator::kLess, kComparison},
    {"<=", Operator::kLessOrEqual, kComparison},
    {">", Operator::kGreater, kComparison},
    {">=", Operator::kGreaterOrEqual, kComparison},
    {"in", Operator::kIn, kComparison},
    {"not", Operator::kNotIn, kComparison},
    {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},
    {"~", Operator::kJoin, 2},
    {"*", Operator::kMultiply, 3},
    {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3},
    {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, kTightest},
};

const Infix* AcceptInfix(ExpressionParser& parser, int precedence) {
  for (const Infix& infix : kInfixes) {
    if (infix.precedence == precedence && parser.Accept(infix.symbol)) return &infix;
  }
  return nullptr;
}

// Checks a call's arguments. Filters such as `map` and `select` name another filter or test in a
// string, and that one is checked too.
Status CheckCall(const Builtin& builtin, std::span<const Expression* const> arguments,
                 std::span<const std::string_view> names) {
  const size_t positional = arguments.size() - names.size();
  RETURN_IF_ERROR(CheckArguments(builtin, positional, names));
  const bool maps = builtin.name == "map";
  const bool selects = builtin.name.starts_with("select") || builtin.name.starts_with("reject");
  const size_t index = builtin.name.ends_with("attr") ? 1 : 0;
  if ((!maps && !selects) || index >= positional) return OkStatus();

  const std::string_view what = maps ? "filter" : "test";
  const Text* name = arguments[index]->literal.as<Text>();
  if (name == nullptr) return Unimplemented("a computed name of a {} is not supported", what);
  const Builtin* named = maps ? FindFilter(name->view) : FindTest(name->view);
  if (named == nullptr) return Unimplemented("the {} '{}' is not supported", what, name->view);
  return CheckArguments(*named, positional - index - 1, names);
}

}  // namespace

Status ExpressionParser::Level::status() const {
  if (parser_.nesting_ <= kMaxNesting) return OkStatus();
  return InvalidArgument("nested more than {} levels deep", kMaxNesting);
}

const Token& ExpressionParser::Peek(size_t ahead) const {
  return program_.tokens[std::min(next_ + ahead, program_.tokens.size() - 1)];
}

const Token& ExpressionParser::Take() {
  const Token& token = Peek();
  next_ = std::min(next_ + 1, program_.tokens.size());
  return token;
}

bool ExpressionParser::Sees(std::string_view text, size_t ahead) const {
  const Token& token = Peek(ahead);
  return (token.kind == Token::Kind::kSymbol || token.kind == Token::Kind::kName) &&
         token.text == text;
}

bool ExpressionParser::Accept(std::string_view text) {
  if (!Sees(text)) return false;
  Take();
  return true;
}

Status ExpressionParser::Expect(std::string_view text) {
  return Accept(text) ? OkStatus() : Unexpected(fmt::format("'{}'", text));
}

StatusOr<std::string_view> ExpressionParser::ExpectName() {
  if (Peek().kind != Token::Kind::kName) return Unexpected("a name");
  return std::string_view(Take().text);
}

Status ExpressionParser::Unexpected(std::string_view wanted) {
  const Token& token = Take();
  if (token.kind == Token::Kind::kEnd) return InvalidArgument("expected {} before the end", wanted);
  return InvalidArgument("expected {}, got '{:.40}'", wanted, token.text);
}

Expression* ExpressionParser::New(Kind kind, std::vector<const Expression*> operands) {
  Expression& expression = program_.expressions.emplace_back();
  expression.kind = kind;
  expression.line = line();
  expression.operands = std::move(operands);
  return &expression;
}

Expression* ExpressionParser::NewLiteral(const Value& value) {
  Expression* expression = New(Kind::kLiteral);
  expression->literal = value;
  return expression;
}

Expression* ExpressionParser::NewNamed(Kind kind, std::string_view name,
                                       std::vector<const Expression*> operands) {
  Expression* expression = New(kind, std::move(operands));
  expression->name = name;
  return expression;
}

Result ExpressionParser::ParseTuple(bool conditional) {
  std::vector<const Expression*> items;
  do {
    if (!items.empty() && (Sees(")") || Sees("}}") || Sees("%}"))) break;
    ASSIGN_OR_RETURN(const Expression* item,
                     conditional ? ParseExpression() : ParseLogic(Kind::kOr));
    if (items.empty() && !Sees(",")) return item;
    items.push_back(item);
  } while (Accept(","));
  return New(Kind::kTuple, std::move(items));
}

Result ExpressionParser::ParseExpression() {
  const Level level(*this);
  RETURN_IF_ERROR(level.status());
  ASSIGN_OR_RETURN(const Expression* result, ParseLogic(Kind::kOr));
  while (Accept("if")) {
    ASSIGN_OR_RETURN(const Expression* condition, ParseLogic(Kind::kOr));
    ASSIGN_OR_RETURN(const Expression* otherwise,
                     Accept("else") ? ParseExpression() : NewLiteral(Undefined{}));
    result = New(Kind::kConditional, {condition, result, otherwise});
  }
  return result;
}

Result ExpressionParser::ParseLogic(Kind kind) {
  const Expression* result = nullptr;
  do {
    ASSIGN_OR_RETURN(const Expression* next,
                     kind == Kind::kOr ? ParseLogic(Kind::kAnd) : ParseNot());
    result = result == nullptr ? next : New(kind, {result, next});
  } while (Accept(kind == Kind::kOr ? "or" : "and"));
  return result;
}

Result ExpressionParser::ParseNot() {
  int negations = 0;
  while (Accept("not")) ++negations;
  ASSIGN_OR_RETURN(const Expression* result, ParseComparison());
  for (; negations > 0; --negations) result = New(Kind::kNot, {result});
  return result;
}

Result ExpressionParser::ParseComparison() {
  ASSIGN_OR_RETURN(const Expression* first, ParseCalculation(kComparison + 1));
  Expression* chain = nullptr;
  while (const Infix* infix = AcceptInfix(*this, kComparison)) {
    if (infix->op == Operator::kNotIn) RETURN_IF_ERROR(Expect("in"));
    if (chain == nullptr) chain = New(Kind::kComparison, {first});
    ASSIGN_OR_RETURN(const Expression* next, ParseCalculation(kComparison + 1));
    chain->operators.push_back(infix->op);
    chain->operands.push_back(next);
  }
  return chain == nullptr ? first : chain;
}

Result ExpressionParser::ParseCalculation(int precedence) {
  if (precedence > kTightest) return ParseFiltered();
  ASSIGN_OR_RETURN(const Expression* left, ParseCalculation(precedence + 1));
  while (const Infix* infix = AcceptInfix(*this, precedence)) {
    if (infix->op == Operator::kModulo && left->literal.is<Text>()) {
      return Unimplemented("formatting a string with '%' is not supported");
    }
    ASSIGN_OR_RETURN(const Expression* right, ParseCalculation(precedence + 1));
    Expression* calculation = New(Kind::kCalculation, {left, right});
    calculation->operators = {infix->op};
    left = calculation;
  }
  return left;
}

Result ExpressionParser::ParseFiltered() {
  ASSIGN_OR_RETURN(const Expression* result, ParseSigned());
  while (Sees("|") || Sees("is")) {
    ASSIGN_OR_RETURN(result, Take().text == "|" ? ParseFilter(result) : ParseTest(result));
  }
  return result;
}

Result ExpressionParser::ParseSigned() {
  if (!Sees("-") && !Sees("+")) return ParsePostfix();
  const Level level(*this);
  RETURN_IF_ERROR(level.status());
  const Operator op = Take().text == "-" ? Operator::kSubtract : Operator::kAdd;
  ASSIGN_OR_RETURN(const Expression* operand, ParseSigned());
  Expression* calculation = New(Kind::kCalculation, {NewLiteral(int64_t{0}), operand});
  calculation->operators = {op};
  return calculation;
}

Result ExpressionParser::ParsePostfix() {
  ASSIGN_OR_RETURN(const Expression* result, ParsePrimary());
  while (true) {
    if (Accept(".")) {
      ASSIGN_OR_RETURN(result, ParseDotted(result));
    } else if (Accept("[")) {
      ASSIGN_OR_RETURN(result, ParseSubscript(result));
    } else if (Sees("(")) {
      if (result->kind != Kind::kVariable) {
        return Unimplemented("calling the result of an expression is not supported");
      }
      Expression* call = New(Kind::kCall, {result});
      RETURN_IF_ERROR(ParseArguments(*call));
      result = call;
    } else {
      return result;
    }
  }
}

Result ExpressionParser::ParsePrimary() {
  if (Accept("true") || Accept("True")) return NewLiteral(true);
  if (Accept("false") || Accept("False")) return NewLiteral(false);
  if (Accept("none") || Accept("None")) return NewLiteral(None{});
  if (Accept("[")) return ParseMembers(Kind::kList, "]");
  if (Accept("{")) return ParseMembers(Kind::kDict, "}");
  if (Accept("(")) {
    ASSIGN_OR_RETURN(const Expression* inner, Sees(")") ? New(Kind::kTuple) : ParseTuple());
    RETURN_IF_ERROR(Expect(")"));
    return inner;
  }
  switch (Peek().kind) {
    case Token::Kind::kName:
      return NewNamed(Kind::kVariable, Take().text);
    case Token::Kind::kString: {
      std::string& text = program_.tokens[next_++].text;
      while (Peek().kind == Token::Kind::kString) text += Take().text;
      return NewLiteral(Text{text});
    }
    case Token::Kind::kInteger:
    case Token::Kind::kReal:
      return ParseNumber();
    default:
      return Unexpected("an expression");
  }
}

Result ExpressionParser::ParseNumber() {
  const Token& token = Take();
  const auto parse = [&](auto number) -> Result {
    const std::string& text = token.text;
    if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) {
      return Unimplemented("the number {:.40} is too large", text);
    }
    return NewLiteral(number);
  };
  return token.kind == Token::Kind::kInteger ? parse(int64_t{0}) : parse(0.0);
}

Result ExpressionParser::ParseMembers(Kind kind, std::string_view closer) {
  Expression* container = New(kind);
  while (!Sees(closer)) {
    ASSIGN_OR_RETURN(container->operands.emplace_back(), ParseExpression());
    if (kind == Kind::kDict) {
      RETURN_IF_ERROR(Expect(":"));
      ASSIGN_OR_RETURN(container->operands.emplace_back(), ParseExpression());
    }
    if (!Accept(",")) break;
  }
  RETURN_IF_ERROR(Expect(closer));
  return container;
}

Result ExpressionParser::ParseDotted(const Expression* object) {
  if (Peek().kind == Token::Kind::kInteger) {
    ASSIGN_OR_RETURN(const Expression* index, ParseNumber());
    return New(Kind::kItem, {object, index});
  }
  ASSIGN_OR_RETURN(const std::string_view name, ExpectName());
  if (!Sees("(")) return NewNamed(Kind::kAttribute, name, {object});
  const Builtin* method = FindMethod(name);
  if (method == nullptr) return Unimplemented("the method '{}' is not supported", name);
  return ParseBuiltin(*method, object);
}

Result ExpressionParser::ParseSubscript(const Expression* object) {
  constexpr size_t kSliceOperands = 4;
  if (Sees("]")) return Unexpected("an index");
  std::vector<const Expression*> operands = {object};
  do {
    const bool omitted = Sees(":") || Sees("]");
    ASSIGN_OR_RETURN(operands.emplace_back(), omitted ? NewLiteral(None{}) : ParseExpression());
  } while (operands.size() < kSliceOperands && Accept(":"));
  RETURN_IF_ERROR(Expect("]"));
  if (operands.size() == 2) return New(Kind::kItem, std::move(operands));
  operands.resize(kSliceOperands, NewLiteral(None{}));
  return New(Kind::kSlice, std::move(operands));
}

Result ExpressionParser::ParseFilter(const Expression* input) {
  ASSIGN_OR_RETURN(const std::string_view name, ExpectName());
  const Builtin* filter = FindFilter(name);
  if (filter == nullptr) return Unimplemented("the filter '{}' is not supported", name);
  return ParseBuiltin(*filter, input);
}

Result ExpressionParser::ParseTest(const Expression* input) {
  const bool negated = Accept("not");
  ASSIGN_OR_RETURN(const std::string_view name, ExpectName());
  const Builtin* test = FindTest(name);
  if (test == nullptr) return Unimplemented("the test '{}' is not supported", name);

  // A test with one argument needs no brackets, as in `is divisibleby 3`.
  const bool starts_operand = Peek().kind != Token::Kind::kSymbol || Sees("[") || Sees("{");
  const Expression* result = nullptr;
  if (starts_operand && !Sees("else") && !Sees("or") && !Sees("and")) {
    if (test->required != 1) return Unexpected("the end of the test");
    ASSIGN_OR_RETURN(const Expression* argument, ParsePostfix());
    Expression* call = New(Kind::kBuiltin, {input, argument});
    call->builtin = test;
    result = call;
  } else {
    ASSIGN_OR_RETURN(result, ParseBuiltin(*test, input));
  }
  return negated ? New(Kind::kNot, {result}) : result;
}

Result ExpressionParser::ParseBuiltin(const Builtin& builtin, const Expression* self) {
  Expression* call = New(Kind::kBuiltin, {self});
  call->builtin = &builtin;
  RETURN_IF_ERROR(ParseArguments(*call));
  RETURN_IF_ERROR(CheckCall(builtin, std::span(call->operands).subspan(1), call->argument_names));
  return call;
}

Status ExpressionParser::ParseArguments(Expression& call) {
  if (!Accept("(")) return OkStatus();
  while (!Sees(")")) {
    if (Sees("*") || Sees("**")) {
      return Unimplemented("unpacking arguments with '{}' is not supported", Take().text);
    }
    if (Peek().kind == Token::Kind::kName && Sees("=", 1)) {
      call.argument_names.emplace_back(Take().text);
      Take();
    } else if (!call.argument_names.empty()) {
      return Unexpected("a named argument");
    }
    ASSIGN_OR_RETURN(call.operands.emplace_back(), ParseExpression());
    if (!Accept(",")) break;
  }
  return Expect(")");
}

}  // namespace rekindle::jinja
