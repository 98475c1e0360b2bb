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
  std::vector<std::string> values;  // Of kValue and kList.
};

// Passes each entry of a YAML map, in all the file's documents, to `take`. An error gets the file
// and line before it. `example` is a line that the file might have.
Status ReadYamlMap(const std::filesystem::path& file, std::string_view example,
                   const std::function<Status(const YamlEntry&)>& take);

// `text` with LF for each CRLF and CR.
std::string WithPlainLineEnds(const std::string& text);

}  // namespace rekindle
