// Tests the token masks of a grammar, the limits on their cost, and what the streams of one grammar
// share.
#include <gtest/gtest.h>

#include <thread>

#include "frontend/grammar/grammar_constraint.h"
#include "frontend/grammar/grammar_registry.h"
#include "tests/frontend/grammar/compile.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using Mask = std::vector<uint32_t>;

constexpr Token kEnd = 2;
constexpr size_t kMiB = size_t{1} << 20;
constexpr std::string_view kPerson = R"({"required":["name","tags"],"properties":{
    "name":{"minLength":3,"maxLength":40},"tags":{"items":{"enum":["a b","é"]},"maxItems":2}},
    "additionalProperties":{"type":["integer","string"]}})";

std::vector<Token> Encode(std::string_view text) {
  return Must(RealIndex()->tokenizer().Encode(text, false));
}

std::shared_ptr<PortableConstraint> Constrain(std::shared_ptr<const Grammar> grammar,
                                              AutomatonPool& pool = AutomatonPool::Shared()) {
  return MakeGrammarConstraint(std::move(grammar), RealIndex(), {kEnd}, pool);
}

StatusOr<Mask> MaskAfter(TokenConstraint& constraint, std::span<const Token> tokens) {
  Mask mask(RealIndex()->mask_words());
  RETURN_IF_ERROR(constraint.Allow(tokens, mask));
  return mask;
}

bool Has(const Mask& mask, Token token) { return (mask[token / 32] >> (token % 32) & 1) != 0; }

// Returns the mask before each token of `text`, and the mask after the last.
std::vector<Mask> MasksAlong(TokenConstraint& constraint, std::string_view text) {
  const std::vector<Token> tokens = Encode(text);
  std::vector<Mask> masks;
  for (size_t i = 0; i <= tokens.size(); ++i) {
    masks.push_back(Must(MaskAfter(constraint, std::span(tokens).first(i))));
  }
  return masks;
}

constexpr std::string_view kPersonText =
    "{\n  \"n\": \"x\",\"name\": \"Ada 晴 \\\"King\\\", the Countess of Lovelace\", \"tags\": "
    "[\"é\"]}";

TEST(ConstraintTest, AMaskHasExactlyTheTokensWhoseBytesMatch) {
  const auto grammar = Must(CompileSchema(kPerson));
  const Tokenizer& tokenizer = RealIndex()->tokenizer();
  const std::vector<Token> tokens = Encode(kPersonText);
  const std::vector<Mask> masks = MasksAlong(*Constrain(grammar), kPersonText);
  GrammarMatcher matcher(*grammar, INT64_MAX);
  const auto after = [&](GrammarMatcher::State state, Token token) {
    for (const char byte : tokenizer.Bytes(token)) state = matcher.AfterByte(state, byte);
    return state;
  };
  GrammarMatcher::State state = matcher.Start();
  for (size_t i = 0; i < masks.size(); ++i) {
    Mask expected(masks[i].size());
    for (Token token = 0; token < tokenizer.size(); ++token) {
      if (tokenizer.IsSpecial(token) || after(state, token) == GrammarMatcher::kRejected) continue;
      SetTokenBit(expected, token, true);
    }
    SetTokenBit(expected, kEnd, i == tokens.size());
    ASSERT_TRUE(masks[i] == expected) << "before token " << i;
    if (i < tokens.size()) state = after(state, tokens[i]);
  }
}

TEST(ConstraintTest, WhiteSpaceEndsExceptInAString) {
  const Token space = Encode(" ")[0];
  const auto constraint = Constrain(Must(CompileSchema(R"({"type":"object"})")));
  for (const auto& [text, limit] :
       {std::pair{"", 2}, {"{", 16}, {"{\"a\":", 1}, {"{\"a\":\n", 2}, {"{}", 2}}) {
    std::vector<Token> tokens = Encode(text);
    tokens.insert(tokens.end(), limit - 1, space);
    EXPECT_TRUE(Has(Must(MaskAfter(*constraint, tokens)), space)) << text;
    tokens.push_back(space);
    const Mask mask = Must(MaskAfter(*constraint, tokens));
    EXPECT_FALSE(Has(mask, space) || Has(mask, Encode("\n")[0])) << text;
    EXPECT_TRUE(Has(mask, Encode(" {")[0]) || Has(mask, Encode(" \"")[0]) ||
                text == std::string("{}"));
  }
  std::vector<Token> in_string = Encode("{\"");
  in_string.insert(in_string.end(), 100, space);
  EXPECT_TRUE(Has(Must(MaskAfter(*constraint, in_string)), space));
}

TEST(ConstraintTest, ABooleanBringsItsSpaceAlong) {
  const auto constraint = Constrain(
      Must(CompileSchema(R"({"properties":{"a":{"type":"boolean"},"b":{"type":"integer"}}})")));
  const Mask before_boolean = Must(MaskAfter(*constraint, Encode(R"({"a":)")));
  EXPECT_FALSE(Has(before_boolean, Encode(" ")[0]));
  EXPECT_TRUE(Has(before_boolean, Encode(" true")[0]) && Has(before_boolean, Encode("true")[0]));
  EXPECT_TRUE(Has(Must(MaskAfter(*constraint, Encode(R"({"b":)"))), Encode(" ")[0]));
}

TEST(ConstraintTest, ChoicesShareOneAutomatonThatEndsWithThem) {
  AutomatonPool pool(1024 * kMiB);
  const auto grammar = Must(CompileSchema(kPerson));
  std::vector<std::shared_ptr<PortableConstraint>> choices;
  size_t first_bytes = 0;
  for (int i = 0; i < 8; ++i) {
    MasksAlong(*choices.emplace_back(Constrain(grammar, pool)), kPersonText);
    if (i == 0) first_bytes = pool.size_bytes();
    EXPECT_EQ(&choices[i]->Encode(), &grammar->Encode());
  }
  EXPECT_GT(first_bytes, 0);
  EXPECT_EQ(pool.size_bytes(), first_bytes);
  choices.clear();
  EXPECT_EQ(pool.size_bytes(), 0);
}

TEST(ConstraintTest, DroppedAutomataAndOtherThreadsChangeNoMask) {
  const auto grammar = Must(CompileSchema(kPerson));
  const std::vector<Mask> expected = MasksAlong(*Constrain(grammar), kPersonText);
  for (const size_t max_bytes : {size_t{0}, kMiB / 4}) {
    AutomatonPool pool(max_bytes);
    std::vector<std::jthread> threads;
    for (int i = 0; i < 4; ++i) {
      threads.emplace_back([&] {
        const auto constraint = Constrain(grammar, pool);
        EXPECT_TRUE(MasksAlong(*constraint, kPersonText) == expected);
        EXPECT_LE(pool.size_bytes(), max_bytes);
      });
    }
  }
}

TEST(ConstraintTest, ManyBoundedStringsStayWithinTheBounds) {
  AutomatonPool pool(1024 * kMiB);
  const auto constraint = Constrain(
      Must(
          CompileSchema(fmt::format(R"({{"anyOf":[{}]}})", Listed(128, R"({"maxLength":1%000})")))),
      pool);
  std::vector<Token> tokens = Encode("\"");
  for (int i = 0; i < 400; ++i) {
    tokens.push_back(Encode(" international")[0]);
    ASSERT_TRUE(IsOk(MaskAfter(*constraint, tokens)));
    ASSERT_LT(pool.size_bytes(), 40 * kMiB);
  }
}

TEST(ConstraintTest, ALongStreamResumesAtTheRightCount) {
  const auto grammar = Must(CompileSchema(R"({"minLength":80000,"maxLength":80001})"));
  const Token quote = Encode("\"")[0];
  const Token word = Encode(" the")[0];
  std::vector<Token> tokens(20000, word);
  tokens[0] = quote;
  const Mask before = Must(MaskAfter(*Constrain(grammar), tokens));
  EXPECT_TRUE(Has(before, word) && !Has(before, quote));
  tokens.push_back(word);
  const Mask after = Must(MaskAfter(*Constrain(grammar), tokens));
  EXPECT_TRUE(!Has(after, word) && Has(after, quote));
}

// Returns a grammar of `count` alternative rules. Each accepts any bytes, up to a length of its
// own.
std::shared_ptr<const Grammar> ParallelCounters(int count) {
  auto g = std::make_shared<Grammar>();
  std::vector<Grammar::NodeId> loops;
  for (int i = 0; i < count; ++i) {
    const Grammar::NodeId loop = g->Declare();
    g->Define(loop, g->Either(Grammar::kReturn, g->Bytes(0, 255, g->Count(1000000 + i, loop))));
    loops.push_back(loop);
  }
  REKINDLE_CHECK(g->Finish(g->AnyOf(loops)).ok());
  return g;
}

TEST(ConstraintTest, WorkAndMemoryPastTheBoundsEndTheStream) {
  const StatusOr<Mask> costly = MaskAfter(*Constrain(ParallelCounters(10000)), {});
  EXPECT_TRUE(FailsWith(costly, "finding the tokens that may follow takes over"));
  EXPECT_TRUE(absl::IsInvalidArgument(costly.status()));

  const auto grammar = ParallelCounters(200);
  const std::vector<Token> long_stream(20000, Encode(" the")[0]);
  EXPECT_TRUE(IsOk(MaskAfter(*Constrain(grammar), std::span(long_stream).first(10))));
  EXPECT_TRUE(FailsWith(MaskAfter(*Constrain(grammar), long_stream), "resuming the answer"));

  const auto any_value = Must(CompileSchema("{}"));
  const std::vector<Token> deep(20000, Encode("[")[0]);
  EXPECT_TRUE(IsOk(MaskAfter(*Constrain(any_value), std::span(deep).first(2000))));
  EXPECT_TRUE(FailsWith(MaskAfter(*Constrain(any_value), deep), "levels of nesting"));
}

TEST(ConstraintTest, AnAgentKeepsOneCopyOfATenantsGrammar) {
  const std::string encoded = Must(CompileSchema(kPerson))->Encode();
  std::vector<GenerateRequest> requests(3);
  requests[2].tenant = "other";
  std::vector<const std::string*> copies;
  for (GenerateRequest& request : requests) {
    request.sampling.stop_tokens = {kEnd};
    ASSERT_TRUE(IsOk(RestoreGrammarConstraint(std::string(encoded), RealIndex(), request)));
    copies.push_back(&dynamic_cast<PortableConstraint&>(*request.constraint).Encode());
  }
  EXPECT_EQ(*copies[0], encoded);
  EXPECT_EQ(copies[0], copies[1]);
  EXPECT_NE(copies[0], copies[2]);
}

TEST(GrammarRegistryTest, OneTenantsGrammarsGetOnlyItsOwnRefused) {
  const auto grammar = [](char letter) {
    Grammar g;
    REKINDLE_CHECK(g.Finish(g.Text(std::string(1, letter), Grammar::kReturn)).ok());
    return g.Encode();
  };
  const size_t size = grammar('a').size();
  GrammarRegistry registry(
      {.tenant_bytes = 3 * size, .total_bytes = 3 * size, .reserved_bytes = size});
  std::vector<std::shared_ptr<const Grammar>> held;
  for (const char letter : {'a', 'b', 'a', 'c', 'b'}) {
    held.push_back(Must(registry.AddEncoded("greedy", grammar(letter))));
  }
  EXPECT_EQ(held[0], held[2]);
  EXPECT_TRUE(absl::IsResourceExhausted(registry.AddEncoded("greedy", grammar('d')).status()));
  const auto modest = Must(registry.AddEncoded("modest", grammar('d')));
  EXPECT_TRUE(absl::IsResourceExhausted(registry.AddEncoded("modest", grammar('e')).status()));
  held.clear();
  EXPECT_TRUE(IsOk(registry.AddEncoded("modest", grammar('e'))));
  EXPECT_TRUE(IsOk(registry.AddEncoded("greedy", grammar('a'))));
  EXPECT_TRUE(FailsWith(registry.AddEncoded("modest", ""), "no valid size"));
}

}  // namespace
}  // namespace rekindle
