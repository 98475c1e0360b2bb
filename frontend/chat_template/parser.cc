#include "frontend/chat_template/parser.h"

#include <algorithm>
#include <set>
#include <utility>

#include "frontend/chat_template/builtins.h"
#include "frontend/chat_template/expression_parser.h"

namespace rekindle::jinja {
namespace {

class Parser {
 public:
  explicit Parser(Program& program) : program_(program), in_(program) {}

  Status Run() {
    const Status status = ParseBlock(program_.body, {}).status();
    if (!status.ok()) return WithContext(status, fmt::format("line {}", in_.line()));
    // Calls are checked last, because a macro may be defined after a call to it.
    for (const Expression& expression : program_.expressions) {
      if (expression.kind != Expression::Kind::kCall) continue;
      const std::string_view name = expression.operands[0]->name;
      if (!macros_.contains(name) && FindFunction(name) == nullptr) {
        return Unimplemented("line {}: the function '{}' is not supported", expression.line, name);
      }
    }
    return OkStatus();
  }

 private:
  using Result = StatusOr<const Statement*>;

  Statement* New(Statement::Kind kind, const Expression* value = nullptr) {
    Statement& statement = program_.statements.emplace_back();
    statement.kind = kind;
    statement.line = in_.line();
    statement.value = value;
    return &statement;
  }

  // Parses statements up to and including the name of a tag in `enders`, and returns that name. If
  // `enders` is empty, it parses to the end of the template.
  StatusOr<std::string_view> ParseBlock(Block& block,
                                        std::initializer_list<std::string_view> enders) {
    const ExpressionParser::Level level(in_);
    RETURN_IF_ERROR(level.status());
    while (in_.Peek().kind != Token::Kind::kEnd) {
      if (in_.Peek().kind == Token::Kind::kText) {
        block.push_back(New(Statement::Kind::kOutput, in_.NewLiteral(Text{in_.Take().text})));
      } else if (in_.Accept("{{")) {
        ASSIGN_OR_RETURN(const Expression* value, in_.ParseTuple());
        block.push_back(New(Statement::Kind::kOutput, value));
        RETURN_IF_ERROR(in_.Expect("}}"));
      } else {
        RETURN_IF_ERROR(in_.Expect("{%"));
        ASSIGN_OR_RETURN(const std::string_view name, in_.ExpectName());
        if (std::find(enders.begin(), enders.end(), name) != enders.end()) return name;
        ASSIGN_OR_RETURN(block.emplace_back(), ParseStatement(name));
        RETURN_IF_ERROR(in_.Expect("%}"));
      }
    }
    if (enders.size() == 0) return "";
    return in_.Unexpected(fmt::format("'{}'", *enders.begin()));
  }

  // Parses from the end of a statement's opening tag through the name in its closing tag, and
  // returns that name.
  StatusOr<std::string_view> ParseBody(Block& block,
                                       std::initializer_list<std::string_view> enders) {
    in_.Accept(":");
    RETURN_IF_ERROR(in_.Expect("%}"));
    return ParseBlock(block, enders);
  }

  // Parses a body that `break` and `continue` cannot leave, such as a macro's.
  Status ParseEnclosedBody(Block& block, std::string_view ender) {
    const bool in_loop = std::exchange(in_loop_, false);
    RETURN_IF_ERROR(ParseBody(block, {ender}).status());
    in_loop_ = in_loop;
    return OkStatus();
  }

  Result ParseStatement(std::string_view name) {
    if (name == "if") return ParseIf();
    if (name == "for") return ParseFor();
    if (name == "set") return ParseSet();
    if (name == "macro") return ParseMacro();
    if (name == "filter" || name == "generation") {
      ASSIGN_OR_RETURN(const Expression* text, ParseCapture(name));
      return New(Statement::Kind::kOutput, text);
    }
    if (name == "break" || name == "continue") {
      if (!in_loop_) return InvalidArgument("'{}' is not directly within a loop", name);
      return New(name == "break" ? Statement::Kind::kBreak : Statement::Kind::kContinue);
    }
    if (name.starts_with("end") || name == "else" || name == "elif") {
      return InvalidArgument("unexpected '{}'", name);
    }
    return Unimplemented("the statement '{}' is not supported", name);
  }

  Result ParseIf() {
    Statement* const first = New(Statement::Kind::kIf);
    for (Statement* branch = first;;) {
      ASSIGN_OR_RETURN(branch->condition, in_.ParseTuple(/*conditional=*/false));
      ASSIGN_OR_RETURN(const auto ender, ParseBody(branch->body, {"endif", "elif", "else"}));
      if (ender == "else") RETURN_IF_ERROR(ParseBody(branch->otherwise, {"endif"}).status());
      if (ender != "elif") return first;
      Statement* next = New(Statement::Kind::kIf);
      branch->otherwise = {next};
      branch = next;
    }
  }

  Result ParseFor() {
    Statement* loop = New(Statement::Kind::kFor);
    ASSIGN_OR_RETURN(loop->target, ParseTarget());
    RETURN_IF_ERROR(in_.Expect("in"));
    ASSIGN_OR_RETURN(loop->value, in_.ParseTuple(/*conditional=*/false));
    if (in_.Accept("if")) {
      ASSIGN_OR_RETURN(loop->condition, in_.ParseExpression());
    }
    if (in_.Accept("recursive")) return Unimplemented("a 'recursive' loop is not supported");
    const bool in_loop = std::exchange(in_loop_, true);
    ASSIGN_OR_RETURN(const auto ender, ParseBody(loop->body, {"endfor", "else"}));
    in_loop_ = in_loop;
    if (ender == "else") RETURN_IF_ERROR(ParseBody(loop->otherwise, {"endfor"}).status());
    return loop;
  }

  Result ParseSet() {
    Statement* set = New(Statement::Kind::kSet);
    ASSIGN_OR_RETURN(set->target, ParseTarget());
    ASSIGN_OR_RETURN(set->value, in_.Accept("=") ? in_.ParseTuple() : ParseCapture("set"));
    return set;
  }

  Result ParseMacro() {
    Statement* macro = New(Statement::Kind::kMacro);
    ASSIGN_OR_RETURN(const std::string_view name, in_.ExpectName());
    macro->target = in_.NewNamed(Expression::Kind::kVariable, name);
    macros_.insert(name);
    RETURN_IF_ERROR(in_.Expect("("));
    while (!in_.Sees(")")) {
      Statement::Parameter& parameter = macro->parameters.emplace_back();
      ASSIGN_OR_RETURN(parameter.name, in_.ExpectName());
      ASSIGN_OR_RETURN(parameter.fallback, in_.Accept("=")
                                               ? in_.ParseExpression()
                                               : in_.NewLiteral(Undefined{parameter.name}));
      assigned_.insert(parameter.name);
      if (!in_.Accept(",")) break;
    }
    RETURN_IF_ERROR(in_.Expect(")"));
    const size_t first = program_.expressions.size();
    RETURN_IF_ERROR(ParseEnclosedBody(macro->body, "endmacro"));
    RETURN_IF_ERROR(RefuseImplicitParameters(first));
    return macro;
  }

  // Jinja gives a macro the parameters `varargs`, `kwargs` and `caller` if its body names them.
  // That is not implemented, so such a macro is refused. Its body is the expressions from `first`
  // on.
  Status RefuseImplicitParameters(size_t first) const {
    for (size_t i = first; i < program_.expressions.size(); ++i) {
      const Expression& expression = program_.expressions[i];
      const std::string_view name = expression.name;
      if (expression.kind == Expression::Kind::kVariable && !assigned_.contains(name) &&
          (name == "varargs" || name == "kwargs" || name == "caller")) {
        return Unimplemented("'{}' in the macro that ends here is not supported", name);
      }
    }
    return OkStatus();
  }

  // Parses a statement that captures its body. Returns an expression for the body's text, passed
  // through the filters in the opening tag.
  StatusOr<const Expression*> ParseCapture(std::string_view statement) {
    Expression* capture = in_.New(Expression::Kind::kCapture);
    const Expression* result = capture;
    for (bool bare = statement == "filter"; bare || in_.Accept("|"); bare = false) {
      ASSIGN_OR_RETURN(result, in_.ParseFilter(result));
    }
    RETURN_IF_ERROR(ParseEnclosedBody(capture->body, fmt::format("end{}", statement)));
    return result;
  }

  StatusOr<const Expression*> ParseTarget() {
    const ExpressionParser::Level level(in_);
    RETURN_IF_ERROR(level.status());
    std::vector<const Expression*> targets;
    do {
      ASSIGN_OR_RETURN(targets.emplace_back(), ParseOneTarget());
    } while (in_.Accept(","));
    return targets.size() == 1 ? targets[0] : in_.New(Expression::Kind::kTuple, std::move(targets));
  }

  StatusOr<const Expression*> ParseOneTarget() {
    if (in_.Accept("(")) {
      ASSIGN_OR_RETURN(const Expression* inner, ParseTarget());
      RETURN_IF_ERROR(in_.Expect(")"));
      return inner;
    }
    ASSIGN_OR_RETURN(const std::string_view name, in_.ExpectName());
    assigned_.insert(name);
    const Expression* variable = in_.NewNamed(Expression::Kind::kVariable, name);
    if (!in_.Accept(".")) return variable;
    ASSIGN_OR_RETURN(const std::string_view attribute, in_.ExpectName());
    return in_.NewNamed(Expression::Kind::kAttribute, attribute, {variable});
  }

  Program& program_;
  ExpressionParser in_;
  bool in_loop_ = false;
  std::set<std::string_view> macros_;
  std::set<std::string_view> assigned_;
};

}  // namespace

StatusOr<std::unique_ptr<const Program>> Parse(std::string_view source) {
  auto program = std::make_unique<Program>();
  ASSIGN_OR_RETURN(program->tokens, Tokenize(source));
  RETURN_IF_ERROR(Parser(*program).Run());
  return program;
}

}  // namespace rekindle::jinja
