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
  // Each of the first three arguments is the text of the model's file of that name, or nothing if
  // the model has no such file. chat_template.jinja overrides the template in
  // tokenizer_config.json. `default_variables_json` is an object of defaults for the variables that
  // Render() is not given, or is given as null.
  //
  // A model that has no template loads without an error. A template that uses an unimplemented
  // feature gives kUnimplemented, and a malformed file gives kInvalidArgument. Both errors name the
  // file, and the line or field.
  static StatusOr<ChatTemplate> Load(
      std::optional<std::string_view> tokenizer_config_json,
      std::optional<std::string_view> chat_template_jinja = std::nullopt,
      std::optional<std::string_view> special_tokens_map_json = std::nullopt,
      std::optional<std::string_view> default_variables_json = std::nullopt);

  // These check a template or default variables that were given by a flag, before the model's files
  // have been fetched. An error's message starts with `name`.
  static Status CheckSource(std::string_view name, std::string_view source);
  static Status CheckDefaultVariables(std::string_view name, std::string_view json);

  bool has_template() const;

  // Returns the spelling of a special token such as "eos_token", or nothing if the model's files do
  // not define it.
  std::optional<std::string> SpecialToken(const std::string& name) const;

  // Returns whether `text` occurs in the template's source or in a special token.
  bool Mentions(std::string_view text) const;

  // Returns the prompt, which is valid UTF-8 and already holds any BOS token that the model needs.
  // `variables` is an object with `messages`, and optionally `add_generation_prompt`, `tools` and
  // any other variable that the template reads. A variable overrides a special token of the same
  // name.
  //
  // Text that comes from the strings in `variables` is never attributed to Author::kTemplate,
  // except for the standard names of roles.
  //
  // Every error is kInvalidArgument. It means that there is no template, that the template failed
  // or called raise_exception (whose message is passed on), or that a limit was reached.
  StatusOr<AuthoredText> Render(const nlohmann::ordered_json& variables,
                                const RenderLimits& limits = {}) const;

 private:
  struct Parsed;
  explicit ChatTemplate(std::shared_ptr<const Parsed> parsed);

  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace rekindle
