#include "frontend/tokenizer/tokenizer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <utility>

#include "frontend/tokenizer/detokenizer.h"
#include "frontend/tokenizer/pipeline.h"
#include "frontend/tokenizer/unicode.h"

namespace rekindle {
namespace {

constexpr size_t kMaxTextBytes = size_t{1} << 28;  // BPE keeps positions within a word as ints.

// Returns the byte that a token such as "<0x0A>" stands for, or nothing for any other token.
std::optional<char> FallbackByte(std::string_view text) {
  if (text.size() != 6 || !text.starts_with("<0x") || !text.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&text[3], &text[5], byte, 16).ptr != &text[5]) return std::nullopt;
  return static_cast<char>(byte);
}

// Normalises each author's stretch of `part` on its own, so that the result keeps its authors.
AuthoredText NormalizeByAuthor(const tokenizing::Pipeline& pipeline, const AuthoredText& prompt,
                               std::string_view part) {
  AuthoredText result;
  prompt.ForEachRun(part, [&](std::string_view run, Author author) {
    result.Append(Normalize(pipeline.normalizer, run, /*continues=*/!result.text().empty()),
                  author);
  });
  return result;
}

Status AppendTokens(const tokenizing::Pipeline& pipeline, const AuthoredText& prompt,
                    const ControlTokens& controls, std::vector<Token>& out) {
  const auto permitted_in = [&controls](const AuthoredText& text) {
    return [&controls, &text](Token token, std::string_view spelling) {
      return !controls.Contains(token) ||
             controls.MayWrite(text.LeastTrustedAuthor(spelling), token);
    };
  };
  // The normalised text needs its authors only if a control token is searched for in it.
  const bool keeps_authors =
      std::ranges::any_of(pipeline.normalized_tokens.tokens(),
                          [&](const auto& token) { return controls.Contains(token.id); });

  tokenizing::Bpe::Workspace workspace;
  const auto on_word = [&](std::string_view word) {
    pipeline.model.Encode(word, controls, workspace, out);
  };
  tokenizing::PreTokenizer pre_tokenizer(pipeline.pre_tokenizer, on_word);
  const auto on_raw = [&](std::string_view raw, bool raw_first) {
    const AuthoredText normalized =
        keeps_authors ? NormalizeByAuthor(pipeline, prompt, raw)
                      : AuthoredText(Normalize(pipeline.normalizer, raw), Author::kClient);
    const auto on_normalized = [&](std::string_view text, bool first) {
      return pre_tokenizer.Run(text, raw_first && first);
    };
    return pipeline.normalized_tokens.Split(normalized.text(), permitted_in(normalized),
                                            on_normalized, out);
  };
  return pipeline.raw_tokens.Split(prompt.text(), permitted_in(prompt), on_raw, out);
}

// Adds the BOS or EOS token of `setting` to `edge`, or removes it. `edge` holds the tokens that the
// post-processor puts on that side of the text.
void Override(const tokenizing::Pipeline& pipeline, const Tokenizer::EdgeToken& setting,
              std::vector<Token>& edge) {
  const std::optional<Token> token = pipeline.Find(setting.spelling);
  if (!token) return;
  if (!setting.is_added) {
    std::erase(edge, *token);
  } else if (std::ranges::count(edge, *token) == 0) {
    edge.insert(edge.begin(), *token);
  }
}

}  // namespace

std::string tokenizing::Decoder::Bytes(std::string_view spelling, bool first) const {
  if (byte_level) return SpelledBytes(spelling);
  std::string text;
  if (space_mark.empty()) {
    text = spelling;
  } else {
    AppendReplacing(spelling, space_mark, first && first_token_drops_mark ? "" : " ", text);
  }
  if (const auto byte = byte_fallback ? FallbackByte(text) : std::nullopt) text = *byte;
  return text;
}

std::string_view tokenizing::Pipeline::Spelling(Token token) const {
  const auto found = added.find(token);
  return found == added.end() ? model.vocabulary().Spelling(token) : found->second.text;
}

std::optional<Token> tokenizing::Pipeline::Find(std::string_view spelling) const {
  const auto found = added_ids.find(spelling);
  return found == added_ids.end() ? model.vocabulary().Find(spelling) : found->second;
}

StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::FromJson(std::string_view json,
                                                         const std::optional<EdgeToken>& bos,
                                                         const std::optional<EdgeToken>& eos) {
  StatusOr<std::unique_ptr<tokenizing::Pipeline>> pipeline = tokenizing::ReadPipeline(json);
  if (!pipeline.ok()) return WithContext(pipeline.status(), "tokenizer.json");
  if (bos) Override(**pipeline, *bos, (*pipeline)->prefix);
  if (eos) Override(**pipeline, *eos, (*pipeline)->suffix);
  return std::unique_ptr<Tokenizer>(new Tokenizer(*std::move(pipeline)));
}

Tokenizer::Tokenizer(std::unique_ptr<const tokenizing::Pipeline> pipeline)
    : pipeline_(std::move(pipeline)) {}

Tokenizer::~Tokenizer() = default;

StatusOr<std::vector<Token>> Tokenizer::Encode(std::string_view text,
                                               bool add_special_tokens) const {
  return Encode(AuthoredText(text, Author::kClient), ControlTokens(), add_special_tokens);
}

StatusOr<std::vector<Token>> Tokenizer::Encode(const AuthoredText& prompt,
                                               const ControlTokens& controls,
                                               bool add_special_tokens) const {
  const std::string& text = prompt.text();
  if (text.size() > kMaxTextBytes) return OutOfRange("the text is longer than 256 MiB");
  if (const size_t valid = tokenizing::ValidUtf8Size(text); valid < text.size()) {
    return InvalidArgument("the text is not valid UTF-8 at byte {}", valid);
  }
  std::vector<Token> tokens;
  if (add_special_tokens) tokens = pipeline_->prefix;
  RETURN_IF_ERROR(AppendTokens(*pipeline_, prompt, controls, tokens));
  if (add_special_tokens)
    tokens.insert(tokens.end(), pipeline_->suffix.begin(), pipeline_->suffix.end());
  return tokens;
}

std::string Tokenizer::Decode(std::span<const Token> tokens, bool skip_special) const {
  Detokenizer detokenizer(*this, skip_special);
  std::string text;
  for (const Token token : tokens) text += detokenizer.Push(token);
  text += detokenizer.Flush();
  return text;
}

int Tokenizer::size() const { return pipeline_->bytes.size(); }

std::optional<Token> Tokenizer::Find(std::string_view text) const { return pipeline_->Find(text); }

std::string_view Tokenizer::Bytes(Token token) const {
  return token >= 0 && token < size() ? pipeline_->bytes[token] : std::string_view();
}

bool Tokenizer::IsSpecial(Token token) const {
  return token >= 0 && token < size() && pipeline_->special[token];
}

std::vector<Tokenizer::AddedToken> Tokenizer::AddedTokens() const {
  std::vector<AddedToken> tokens;
  tokens.reserve(pipeline_->added_ids.size());
  for (const auto& [spelling, id] : pipeline_->added_ids) {
    tokens.push_back({id, spelling, pipeline_->added.at(id).special});
  }
  return tokens;
}

}  // namespace rekindle
