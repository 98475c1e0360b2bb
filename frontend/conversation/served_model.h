// What the frontend knows of a model. It needs no weights.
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

// Turns a model's text into tokens and back. A copy shares the large parts.
struct TextProcessor {
  std::shared_ptr<const Tokenizer> tokenizer;
  ChatTemplate chat_template;
  std::shared_ptr<const VocabularyIndex> vocabulary_index;
  ModelOutputFormat output_format;
  std::shared_ptr<const PromptFormat> prompt_format;
};

using TextFiles = decltype(ModelCard::text_files);

// The entries of TextFiles that flags can set. The second never comes from a model's folder.
inline constexpr const char* kChatTemplateFile = "chat_template.jinja";
inline constexpr const char* kDefaultKwargsFile = "default_chat_template_kwargs.json";

// Reads tokenizer.json and, where they exist, tokenizer_config.json, chat_template.jinja and
// special_tokens_map.json. An error names the file.
StatusOr<TextFiles> ReadTextFiles(const std::filesystem::path& folder);
StatusOr<TextProcessor> LoadTextProcessor(const TextFiles& files);

struct ServedModel {
  // Adds the tokenizer's own end token, which some configs leave out.
  static ServedModel From(const ModelCard& card, TextProcessor text);

  std::string digest;
  int max_model_len = 0;  // Prompt and answer together.
  int vocab_size = 0;     // The model's, which may exceed the tokenizer's.
  std::vector<Token> end_tokens;
  // Its temperature, top_p, top_k, min_p and repetition_penalty fill in what a request leaves out.
  SamplingParams sampling_defaults;
  TextProcessor text;
};

}  // namespace rekindle
