#include "cli/flags/template_flags.h"

#include <filesystem>

#include "absl/strings/match.h"
#include "core/base/file.h"
#include "frontend/chat_template/chat_template.h"
#include "frontend/conversation/served_model.h"

namespace rekindle {
namespace {

// As in vLLM, `value` may be the template itself.
StatusOr<std::string> ReadTemplate(const std::string& value) {
  if (absl::StrContains(value, "{{") || absl::StrContains(value, "{%")) {
    RETURN_IF_ERROR(ChatTemplate::CheckSource("the given text", value));
    return value;
  }
  ASSIGN_OR_RETURN(const std::filesystem::path path, PathValue("FILE").parse(value));
  ASSIGN_OR_RETURN(std::string source, ReadTextFile(path));
  RETURN_IF_ERROR(ChatTemplate::CheckSource(path.native(), source));
  return source;
}

}  // namespace

std::vector<Flag> TemplateFlags(TemplateSettings& to) {
  return {
      {"chat-template", to.chat_template, TextValue("FILE"),
       "A Jinja chat template to use in place of the model's"},
      {"default-chat-template-kwargs", to.default_kwargs, TextValue("JSON"),
       "Variables for the chat template, unless a request sets them"},
  };
}

StatusOr<TextFiles> ReadTemplateOverrides(const TemplateSettings& settings) {
  TextFiles files;
  if (settings.chat_template) {
    const StatusOr<std::string> source = ReadTemplate(*settings.chat_template);
    RETURN_IF_ERROR(WithContext(source.status(), "--chat-template"));
    files[kChatTemplateFile] = *source;
  }
  if (settings.default_kwargs) {
    RETURN_IF_ERROR(ChatTemplate::CheckDefaultVariables("--default-chat-template-kwargs",
                                                        *settings.default_kwargs));
    files[kDefaultKwargsFile] = *settings.default_kwargs;
  }
  return files;
}

}  // namespace rekindle
