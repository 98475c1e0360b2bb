// What the frontend needs to know about a model, none of which needs its weights. These types do
// not change once they are loaded, so any number of threads may read them.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/generator.h"
#include "core/model_card.h"
#include "core/token.h"
#include "frontend/chat_template/chat_template.h"
#include "frontend/conversation/model_output_format.h"
#include "frontend/conversation/prompt_format.h"
#include "frontend/grammar/vocabulary_index.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle {

// Everything that turns a model's conversations into tokens, and its tokens into answers. Copies
// share the large parts.
struct TextProcessor {
  std::shared_ptr<const Tokenizer> tokenizer;
  ChatTemplate chat_template;
  std::shared_ptr<const VocabularyIndex> vocabulary_index;
  ModelOutputFormat output_format;
  std::shared_ptr<const PromptFormat> prompt_format;
};

using TextFiles = decltype(ModelCard::text_files);

// These entries of TextFiles can be set by flags. The second is never read from a model's folder.
inline constexpr const char* kChatTemplateFile = "chat_template.jinja";
inline constexpr const char* kDefaultKwargsFile = "default_chat_template_kwargs.json";

// Reads tokenizer.json and, where they exist, tokenizer_config.json, chat_template.jinja and
// special_tokens_map.json. An error names the file.
StatusOr<TextFiles> ReadTextFiles(const std::filesystem::path& folder);
StatusOr<TextProcessor> LoadTextProcessor(const TextFiles& files);

struct ServedModel {
  // Also adds the tokenizer's EOS token to `end_tokens`, because some model configs leave it out.
  static ServedModel From(const ModelCard& card, TextProcessor text);

  std::string digest;
  int max_model_len = 0;  // The most tokens in a prompt and its answer together.
  int vocab_size = 0;     // The size of the model's vocabulary, which may exceed the tokenizer's.
  std::vector<Token> end_tokens;
  // The temperature, top_p, top_k, min_p and repetition_penalty for a request that leaves them out.
  SamplingParams sampling_defaults;
  TextProcessor text;
};

}  // namespace rekindle
