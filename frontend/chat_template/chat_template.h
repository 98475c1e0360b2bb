#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/status.h"
#include "frontend/chat_template/render_limits.h"
#include "frontend/tokenizer/authored_text.h"

namespace rekindle {

// Turns a conversation into a model's prompt, as transformers' apply_chat_template does.
// Immutable, so thread-safe; a copy shares the parsed template.
class ChatTemplate {
 public:
  // Each argument is the text of the model's file of that name, or nothing if it has no such file.
  // chat_template.jinja overrides the template in tokenizer_config.json. A model without a template
  // loads. A template that uses what we lack gives Unimplemented, and a malformed file gives
  // InvalidArgument; both name the file, and the line or field. `default_variables_json` is an
  // object whose members stand in for the variables that Render is not given, or is given as null.
  static StatusOr<ChatTemplate> Load(
      std::optional<std::string_view> tokenizer_config_json,
      std::optional<std::string_view> chat_template_jinja = std::nullopt,
      std::optional<std::string_view> special_tokens_map_json = std::nullopt,
      std::optional<std::string_view> default_variables_json = std::nullopt);

  // These check what the operator gives for Load, before the model's files are at hand. An error
  // starts with `name`.
  static Status CheckSource(std::string_view name, std::string_view source);
  static Status CheckDefaultVariables(std::string_view name, std::string_view json);

  bool has_template() const;

  // The spelling of "eos_token" or the like. Nothing if the files name no such token.
  std::optional<std::string> SpecialToken(const std::string& name) const;

  // Whether `text` occurs in the template's own text or in a special token.
  bool Mentions(std::string_view text) const;

  // `variables` is an object: `messages`, and optionally `add_generation_prompt`, `tools` and
  // anything else that the template reads, which overrides a special token of the same name. The
  // prompt is valid UTF-8 and already holds any BOS token that the model wants. What comes from the
  // strings of `variables` is never by Author::kTemplate, except for the standard names of roles.
  // Every error is InvalidArgument: there is no template, the template refused the conversation
  // (raise_exception's message is passed on) or failed on it, or a limit was reached.
  StatusOr<AuthoredText> Render(const nlohmann::ordered_json& variables,
                                const RenderLimits& limits = {}) const;

 private:
  struct Parsed;
  explicit ChatTemplate(std::shared_ptr<const Parsed> parsed);

  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace rekindle
