#include "tools/workload/prompt.h"

namespace rekindle {

int PromptLength(std::span<const PromptSegment> prompt) {
  int length = 0;
  for (const PromptSegment& segment : prompt) length += segment.length;
  return length;
}

std::vector<Token> PromptTokens(std::span<const PromptSegment> prompt, TokenRange range) {
  std::vector<Token> tokens(PromptLength(prompt));
  Token* next = tokens.data();
  for (const PromptSegment segment : prompt) {
    for (int i = 0; i < segment.length; ++i) *next++ = TokenAt(segment.content, i, range);
  }
  return tokens;
}

}  // namespace rekindle
