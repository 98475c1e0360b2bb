// The operator's own chat template, and defaults for a template's variables.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags/flag.h"
#include "core/base/status.h"

namespace rekindle {

struct TemplateSettings {
  std::optional<std::string> chat_template;   // A file's path, or the template itself.
  std::optional<std::string> default_kwargs;  // A JSON object.
};

std::vector<Flag> TemplateFlags(TemplateSettings& to);

// Reads and checks what `settings` give, without needing the model. The result holds the entries
// to set in ModelCard::text_files, in place of any of the same names. It is empty by default.
StatusOr<std::map<std::string, std::string>> ReadTemplateOverrides(
    const TemplateSettings& settings);

}  // namespace rekindle
