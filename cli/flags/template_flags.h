// The flags that replace a model's chat template, and that give defaults for its variables.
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

// Reads and checks the template and the defaults in `settings`, which needs no model. Returns the
// entries to add to ModelCard::text_files, which replace any of the same names. The result is empty
// if neither flag was given.
StatusOr<std::map<std::string, std::string>> ReadTemplateOverrides(
    const TemplateSettings& settings);

}  // namespace rekindle
