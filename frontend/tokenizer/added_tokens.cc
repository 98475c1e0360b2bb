#include "frontend/tokenizer/added_tokens.h"

#include <algorithm>

#include "frontend/tokenizer/unicode.h"

namespace rekindle::tokenizing {
namespace {

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && IsWordChar(LastChar(text.substr(0, begin)).code)) ||
         (end < text.size() && IsWordChar(FirstChar(text.substr(end)).code));
}

// Returns the start of the run of white space that ends at `at`, or `floor` if that is later.
size_t SkipSpaceBackward(std::string_view text, size_t at, size_t floor) {
  while (at > floor) {
    const Char last = LastChar(text.substr(0, at));
    if (!IsSpace(last.code)) break;
    at -= last.size;
  }
  return std::max(at, floor);
}

size_t SkipSpaceForward(std::string_view text, size_t at) {
  while (at < text.size()) {
    const Char next = FirstChar(text.substr(at));
    if (!IsSpace(next.code)) break;
    at += next.size;
  }
  return at;
}

}  // namespace

void AddedTokenFinder::Add(const AddedToken& token) {
  int node = 0;
  for (const char byte : token.text) {
    const auto [child, is_new] = children_.try_emplace({node, byte}, token_at_node_.size());
    if (is_new) token_at_node_.push_back(-1);
    node = child->second;
  }
  token_at_node_[node] = static_cast<int>(tokens_.size());
  tokens_.push_back(token);
  first_bytes_.set(static_cast<unsigned char>(token.text[0]));
}

const AddedToken* AddedTokenFinder::LongestAtStart(std::string_view text, Filter counts) const {
  const AddedToken* longest = nullptr;
  int node = 0;
  for (const char byte : text) {
    const auto child = children_.find(std::pair<int, int>(node, byte));
    if (child == children_.end()) break;
    node = child->second;
    if (token_at_node_[node] < 0) continue;
    const AddedToken& token = tokens_[token_at_node_[node]];
    if (counts(token.id, text.substr(0, token.text.size()))) longest = &token;
  }
  return longest;
}

Status AddedTokenFinder::Split(std::string_view text, Filter counts,
                               absl::FunctionRef<Status(std::string_view, bool)> on_text,
                               std::vector<Token>& out) const {
  size_t done = 0;
  // The search continues inside the white space that an `rstrip` token has absorbed. Remembering
  // where that run ends avoids scanning it again for each match.
  size_t space_end = 0;
  for (size_t at = 0; at < text.size();) {
    const bool possible = first_bytes_[static_cast<unsigned char>(text[at])];
    const AddedToken* token = possible ? LongestAtStart(text.substr(at), counts) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    size_t begin = at;
    at += token->text.size();
    if (token->single_word && TouchesWord(text, begin, at)) continue;
    if (token->lstrip) begin = SkipSpaceBackward(text, begin, done);
    if (token->rstrip) space_end = SkipSpaceForward(text, std::max(at, space_end));
    if (done < begin) RETURN_IF_ERROR(on_text(text.substr(done, begin - done), done == 0));
    done = token->rstrip ? space_end : at;
    if (begin < done) out.push_back(token->id);
  }
  return done < text.size() ? on_text(text.substr(done), done == 0) : OkStatus();
}

}  // namespace rekindle::tokenizing
