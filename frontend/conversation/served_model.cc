#include "frontend/conversation/served_model.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "core/base/file.h"

namespace rekindle {
namespace {

constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kConfig = "tokenizer_config.json";
constexpr const char* kSpecialTokens = "special_tokens_map.json";

// Reads whether the config asks to add `name`, which is "bos_token" or "eos_token". Models
// distilled from DeepSeek R1 ask for BOS only there, and not in tokenizer.json.
std::optional<Tokenizer::EdgeToken> ReadEdgeToken(const nlohmann::json& config,
                                                  const ChatTemplate& chat_template,
                                                  const std::string& name) {
  const auto setting = config.find("add_" + name);
  const std::optional<std::string> spelling = chat_template.SpecialToken(name);
  if (setting == config.end() || !setting->is_boolean() || !spelling) return std::nullopt;
  return Tokenizer::EdgeToken{*spelling, setting->get<bool>()};
}

}  // namespace

StatusOr<TextFiles> ReadTextFiles(const std::filesystem::path& folder) {
  if (!ExistsOrIsSymlink(folder / kTokenizer)) {
    return NotFound(
        "{} has no tokenizer.json, the only kind of tokenizer that is read; "
        "transformers' save_pretrained writes one",
        folder.native());
  }
  TextFiles files;
  for (const char* name : {kTokenizer, kConfig, kChatTemplateFile, kSpecialTokens}) {
    if (!ExistsOrIsSymlink(folder / name)) continue;
    ASSIGN_OR_RETURN(files[name], ReadTextFile(folder / name));
  }
  return files;
}

StatusOr<TextProcessor> LoadTextProcessor(const TextFiles& files) {
  const auto text = [&](const char* name) {
    const auto file = files.find(name);
    return file == files.end() ? std::nullopt : std::optional<std::string_view>(file->second);
  };
  ASSIGN_OR_RETURN(const ChatTemplate chat_template,
                   ChatTemplate::Load(text(kConfig), text(kChatTemplateFile), text(kSpecialTokens),
                                      text(kDefaultKwargsFile)));
  // Parsing cannot fail here, because ChatTemplate::Load() has parsed the same text.
  const auto config = nlohmann::json::parse(text(kConfig).value_or("{}"));
  ASSIGN_OR_RETURN(const std::shared_ptr<const Tokenizer> tokenizer,
                   Tokenizer::FromJson(text(kTokenizer).value_or(""),
                                       ReadEdgeToken(config, chat_template, "bos_token"),
                                       ReadEdgeToken(config, chat_template, "eos_token")));
  return TextProcessor{
      tokenizer, chat_template, std::make_shared<VocabularyIndex>(tokenizer),
      DetectOutputFormat(chat_template, *tokenizer),
      std::make_shared<PromptFormat>(DetectPromptFormat(chat_template, *tokenizer))};
}

ServedModel ServedModel::From(const ModelCard& card, TextProcessor text) {
  std::vector<Token> end_tokens = card.end_tokens;
  const std::optional<std::string> end = text.chat_template.SpecialToken("eos_token");
  const std::optional<Token> token = end ? text.tokenizer->Find(*end) : std::nullopt;
  if (token && *token < card.vocab_size && std::ranges::count(end_tokens, *token) == 0) {
    end_tokens.push_back(*token);
  }
  return {card.digest,           card.max_model_len,     card.vocab_size,
          std::move(end_tokens), card.sampling_defaults, std::move(text)};
}

}  // namespace rekindle
