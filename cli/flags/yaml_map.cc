#include "cli/flags/yaml_map.h"

#include <yaml-cpp/emitterstyle.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "core/base/file.h"

namespace rekindle {
namespace {

// Stops the parser if it makes no progress. yaml-cpp 0.7 reads a stray comma as an endless series
// of empty documents, until memory runs out.
class ProgressGuard : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (mark.pos == last_start_) throw YAML::ParserException(mark, "unexpected character");
    last_start_ = mark.pos;
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t,
                const std::string&) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

 private:
  int last_start_ = -1;
};

// Loads every document, since loading only the first would silently drop the settings after a
// "---".
std::vector<YAML::Node> LoadDocuments(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  ProgressGuard guard;
  while (parser.HandleNextDocument(guard)) {
  }
  return YAML::LoadAll(text);
}

YamlEntry EntryOf(const YAML::Node& key, const YAML::Node& value) {
  using enum YamlEntry::Shape;
  if (value.IsScalar()) return {key.Scalar(), kValue, {value.Scalar()}};
  const auto is_scalar = [](const YAML::Node& item) { return item.IsScalar(); };
  if (value.IsSequence() && std::all_of(value.begin(), value.end(), is_scalar)) {
    return {key.Scalar(), kList, value.as<std::vector<std::string>>()};
  }
  return {key.Scalar(), value.IsNull() ? kNothing : kOther, {}};
}

Status ReadText(const std::string& text, const std::filesystem::path& file,
                std::string_view example, const std::function<Status(const YamlEntry&)>& take) {
  const auto place = [&](const YAML::Mark& mark) {
    return fmt::format("{}:{}", file.native(), std::max(mark.line, 0) + 1);
  };
  try {
    for (const YAML::Node& document : LoadDocuments(text)) {
      if (document.IsNull()) continue;
      if (!document.IsMap()) {
        return InvalidArgument("{}: expected lines such as \"{}\"", place(document.Mark()),
                               example);
      }
      for (const auto& entry : document) {
        RETURN_IF_ERROR(
            WithContext(take(EntryOf(entry.first, entry.second)), place(entry.first.Mark())));
      }
    }
  } catch (const YAML::Exception& error) {
    return InvalidArgument("{}: not valid YAML: {}", place(error.mark), error.msg);
  }
  return OkStatus();
}

}  // namespace

std::string WithPlainLineEnds(const std::string& text) {
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

Status ReadYamlMap(const std::filesystem::path& file, std::string_view example,
                   const std::function<Status(const YamlEntry&)>& take) {
  ASSIGN_OR_RETURN(std::string text, ReadFile(file));
  // In YAML a lone CR ends a line too. yaml-cpp does not know that, so a comment would swallow the
  // lines after it. A file with NULs is left alone: it is UTF-16, where that byte may be half of a
  // character.
  if (text.find('\0') == std::string::npos) text = WithPlainLineEnds(text);
  Status status = ReadText(text, file, example, take);
  // The error points out a no-break space, because text pasted from a web page often has them and
  // editors do not show them.
  const size_t space = text.find("\u00a0");
  if (status.ok() || space == std::string::npos) return status;
  return InvalidArgument("{} (line {} has a no-break space, which is no space to YAML)",
                         Message(status), std::count(text.data(), text.data() + space, '\n') + 1);
}

}  // namespace rekindle
