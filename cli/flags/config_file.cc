#include "cli/flags/config_file.h"

#include <algorithm>
#include <set>

#include "cli/flags/yaml_map.h"

namespace rekindle {
namespace {

Status Set(const Flag& flag, const YamlEntry& entry) {
  using enum YamlEntry::Shape;
  if (entry.shape == kNothing)
    return InvalidArgument("there is no value; give one or remove the line");
  if (entry.shape != kValue && !flag.is_list) {
    return InvalidArgument("expected one value, not a list or a map");
  }
  if (entry.shape == kOther) return InvalidArgument("expected a value or a list of values");
  return flag.set(entry.values);
}

}  // namespace

Status ApplyConfigFile(const std::filesystem::path& file, const std::vector<Flag>& flags) {
  std::set<std::string> seen;
  return ReadYamlMap(file, "port: 8000", [&](const YamlEntry& entry) {
    std::string name = entry.key;
    std::ranges::replace(name, '_', '-');
    const auto flag = std::ranges::find(flags, name, &Flag::name);
    if (flag == flags.end()) {
      return InvalidArgument("unknown key \"{}\"; the keys are the flags in --help, without \"--\"",
                             entry.key);
    }
    if (!seen.insert(name).second) return InvalidArgument("{} is set twice", name);
    return WithContext(Set(*flag, entry), entry.key);
  });
}

}  // namespace rekindle
