#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"

namespace rekindle {

struct YamlEntry {
  enum class Shape { kValue, kList, kNothing, kOther };

  std::string key;
  Shape shape = Shape::kOther;
  std::vector<std::string> values;  // The one value of a kValue, or the items of a kList.
};

// Reads a YAML file of maps, and passes each entry of each of its documents to `take`. An error's
// message starts with the file and the line. `example` is a valid line, which is shown if a
// document is not a map.
Status ReadYamlMap(const std::filesystem::path& file, std::string_view example,
                   const std::function<Status(const YamlEntry&)>& take);

// Returns `text` with each CRLF and each lone CR replaced by LF.
std::string WithPlainLineEnds(const std::string& text);

}  // namespace rekindle
