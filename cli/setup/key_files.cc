#include "cli/setup/key_files.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cli/flags/yaml_map.h"
#include "core/base/file.h"
#include "core/generator.h"

namespace rekindle {
namespace {

constexpr size_t kMaxTokens = 2;

Status AddTenant(const YamlEntry& entry, ApiKeys& keys) {
  if (entry.shape == YamlEntry::Shape::kNothing) {
    return InvalidArgument(
        "a tenant has no key; write [] for none, and quote a key that has # or is null");
  }
  if (entry.shape == YamlEntry::Shape::kOther)
    return InvalidArgument("expected a key or a list of keys");
  RETURN_IF_ERROR(keys.AddTenant(entry.key));
  for (const std::string& key : entry.values) RETURN_IF_ERROR(keys.AddKey(entry.key, key));
  return OkStatus();
}

}  // namespace

StatusOr<ApiKeys> ReadApiKeys(const std::filesystem::path& file) {
  ApiKeys keys;
  RETURN_IF_ERROR(ReadYamlMap(file, "team-a: its-key",
                              [&](const YamlEntry& entry) { return AddTenant(entry, keys); }));
  if (keys.tenants().empty()) {
    return InvalidArgument("{} names no tenant; expected lines such as \"team-a: its-key\"",
                           file.native());
  }
  return keys;
}

StatusOr<BearerTokens> ParseBearerTokens(std::string_view source, const std::string& text) {
  const std::string plain = WithPlainLineEnds(text);
  const std::vector<absl::string_view> lines =
      absl::StrSplit(absl::StripPrefix(plain, "\uFEFF"), '\n', absl::SkipWhitespace());
  if (lines.empty() || lines.size() > kMaxTokens) {
    return InvalidArgument("{} has {} lines; it takes a token, or two while one replaces the other",
                           source, lines.size());
  }
  BearerTokens tokens;
  const std::string tenant(kDefaultTenant);
  RETURN_IF_ERROR(tokens.as_keys.AddTenant(tenant));
  for (const absl::string_view line : lines) {
    const std::string& token = tokens.all.emplace_back(absl::StripAsciiWhitespace(line));
    if (!tokens.as_keys.AddKey(tenant, token).ok()) {
      return InvalidArgument("{}:{}: a token holds a space or a character beyond ASCII", source,
                             std::count(plain.data(), line.data(), '\n') + 1);
    }
  }
  return tokens;
}

StatusOr<BearerTokens> ReadBearerTokens(const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file));
  return ParseBearerTokens(file.native(), text);
}

}  // namespace rekindle
