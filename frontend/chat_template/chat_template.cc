#include "frontend/chat_template/chat_template.h"

#include <algorithm>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>

#include "frontend/chat_template/evaluator.h"
#include "frontend/chat_template/parser.h"
#include "frontend/chat_template/text.h"
#include "frontend/tokenizer/unicode.h"

namespace rekindle {
namespace {

using Json = nlohmann::ordered_json;
using SpecialTokens = std::map<std::string, std::string>;
using Programs = std::map<std::string, std::unique_ptr<const jinja::Program>>;

constexpr std::string_view kConfigFile = "tokenizer_config.json";
constexpr std::string_view kTemplateFile = "chat_template.jinja";
constexpr std::string_view kTokensFile = "special_tokens_map.json";

// A config may hold several named templates. transformers picks only these two by itself.
constexpr char kDefault[] = "default";
constexpr char kToolUse[] = "tool_use";

constexpr const char* kReasoningNames[] = {"reasoning_content", "thinking", "reasoning"};

// Parses `text` as a JSON object. A missing file counts as an empty object.
StatusOr<Json> ParseObject(std::string_view file, std::optional<std::string_view> text) {
  try {
    Json object = Json::parse(text.value_or("{}"));
    if (!object.is_object()) return InvalidArgument("{}: expected a JSON object", file);
    return object;
  } catch (const Json::exception& error) {
    return InvalidArgument("{}: {}", file, error.what());
  }
}

// Returns the string member `name` of `object`, or null if there is no such string.
const std::string* FindString(const Json& object, const char* name) {
  const auto found = object.find(name);
  return found == object.end() ? nullptr : found->get_ptr<const std::string*>();
}

Status ReadSpecialTokens(std::string_view file, const Json& object, SpecialTokens& tokens) {
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    // Keys such as add_bos_token are settings and not tokens.
    if (!name.ends_with("_token") || name.starts_with("add_") || value.is_boolean()) continue;
    const std::string* content =
        value.is_object() ? FindString(value, "content") : value.get_ptr<const std::string*>();
    if (content != nullptr) {
      tokens[name] = *content;
    } else if (value.is_null()) {
      tokens.erase(name);
    } else {
      return InvalidArgument("{}: {} must be a string, or an object with \"content\"", file, name);
    }
  }
  return OkStatus();
}

Status AddProgram(std::string_view origin, const std::string& name, std::string_view source,
                  Programs& programs) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  auto program = jinja::Parse(source);
  if (!program.ok()) return WithContext(program.status(), origin);
  programs[name] = *std::move(program);
  return OkStatus();
}

// `field` is the config's `chat_template`: one template, or a list of named templates.
Status AddPrograms(const Json& field, Programs& programs) {
  const std::string origin = fmt::format("{}: chat_template", kConfigFile);
  if (field.is_null()) return OkStatus();
  if (field.is_string()) return AddProgram(origin, kDefault, field.get<std::string>(), programs);
  if (!field.is_array()) return InvalidArgument("{} must be a string or a list", origin);
  for (const Json& entry : field) {
    const std::string* name = FindString(entry, "name");
    const std::string* source = FindString(entry, "template");
    if (name == nullptr || source == nullptr) {
      return InvalidArgument("{}: each entry needs a \"name\" and a \"template\"", origin);
    }
    if (*name != kDefault && *name != kToolUse) continue;
    RETURN_IF_ERROR(AddProgram(fmt::format("{} '{}'", origin, *name), *name, *source, programs));
  }
  if (!field.empty() && !programs.contains(kDefault)) {
    return InvalidArgument("{} has no entry named '{}'", origin, kDefault);
  }
  return OkStatus();
}

StatusOr<Json> ParseDefaultVariables(std::string_view name, std::optional<std::string_view> json) {
  ASSIGN_OR_RETURN(Json variables, ParseObject(name, json));
  for (const char* key :
       {"messages", "add_generation_prompt", "chat_template", "continue_final_message"}) {
    if (variables.contains(key)) return InvalidArgument("{}: {} cannot have a default", name, key);
  }
  return variables;
}

// Templates build control tokens from a role, as in '<|' + message.role + '|>'. A client only picks
// one of these names, so they count as the template's own text.
bool IsStandardRole(const Json& role) {
  return role == "system" || role == "user" || role == "assistant" || role == "tool";
}

// Converts a request's JSON to template values. They point into the JSON's strings instead of
// copying them.
class Importer {
 public:
  explicit Importer(jinja::Heap& heap) : heap_(heap) {}

  StatusOr<const jinja::Dict*> Variables(const Json& given, const Json& defaults,
                                         const SpecialTokens& tokens) {
    jinja::Dict* variables = heap_.NewDict();
    for (const auto& [name, token] : tokens) {
      RETURN_IF_ERROR(Set(*variables, name, jinja::Text{token}));
    }
    RETURN_IF_ERROR(Set(*variables, "tools", jinja::None{}));
    RETURN_IF_ERROR(Set(*variables, "documents", jinja::None{}));
    RETURN_IF_ERROR(Set(*variables, "add_generation_prompt", false));
    RETURN_IF_ERROR(AddMembers(defaults, Author::kTemplate, *variables));
    for (const auto& [name, json] : given.get_ref<const Json::object_t&>()) {
      if (json.is_null() && defaults.contains(name)) continue;
      const Result value = name == "messages" ? Messages(json) : Any(json, Author::kClient);
      if (!value.ok()) return WithContext(value.status(), fmt::format("{:.80}", name));
      RETURN_IF_ERROR(Set(*variables, name, *value));
    }
    return variables;
  }

 private:
  using Result = StatusOr<jinja::Value>;

  Status Set(jinja::Dict& dict, std::string_view name, const jinja::Value& value,
             Author author_of_name = Author::kClient) {
    if (!tokenizing::IsUtf8(name)) return InvalidArgument("a key is not valid UTF-8");
    return heap_.Set(dict, jinja::Text{name, nullptr, author_of_name}, value);
  }

  Result Any(const Json& json, Author author) {
    const jinja::Heap::Level level(heap_);
    RETURN_IF_ERROR(heap_.Step());
    if (const auto* text = json.get_ptr<const std::string*>()) {
      if (!tokenizing::IsUtf8(*text)) return InvalidArgument("a string is not valid UTF-8");
      return jinja::Text{*text, nullptr, author};
    }
    if (json.is_array()) return Items(json, [&](const Json& item) { return Any(item, author); });
    if (json.is_object()) {
      jinja::Dict* dict = heap_.NewDict();
      RETURN_IF_ERROR(AddMembers(json, author, *dict));
      return dict;
    }
    if (json.is_boolean()) return json.get<bool>();
    if (json.is_number_float()) return json.get<double>();
    if (json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
      return json.get<uint64_t>();
    }
    if (json.is_number()) return json.get<int64_t>();
    return jinja::None{};
  }

  Result Items(const Json& array, absl::FunctionRef<Result(const Json&)> import_item) {
    std::vector<jinja::Value> items;
    items.reserve(array.size());
    for (const Json& item : array) {
      ASSIGN_OR_RETURN(items.emplace_back(), import_item(item));
    }
    return heap_.NewList(std::move(items));
  }

  Status AddMembers(const Json& object, Author author, jinja::Dict& dict) {
    for (const auto& [name, member] : object.get_ref<const Json::object_t&>()) {
      ASSIGN_OR_RETURN(const jinja::Value value, Any(member, author));
      RETURN_IF_ERROR(Set(dict, name, value, author));
    }
    return OkStatus();
  }

  Result Messages(const Json& array) {
    return Items(array, [&](const Json& message) { return Message(message); });
  }

  // Converts one message. Like transformers, it drops null fields, and offers the reasoning under
  // each of the names that templates read.
  Result Message(const Json& message) {
    if (!message.is_object()) return InvalidArgument("each must be an object");
    const std::string* role = FindString(message, "role");
    const Author speaker =
        role != nullptr && *role == "assistant" ? Author::kAssistant : Author::kClient;
    jinja::Value reasoning;
    for (const char* name : kReasoningNames) {
      if (!reasoning.is<jinja::None>() || !message.contains(name)) continue;
      ASSIGN_OR_RETURN(reasoning, Any(message[name], speaker));
    }
    const bool has_reasoning = !reasoning.is<jinja::None>();
    jinja::Dict* dict = heap_.NewDict();
    if (has_reasoning) RETURN_IF_ERROR(Set(*dict, "thinking", reasoning));
    for (const auto& [name, member] : message.get_ref<const Json::object_t&>()) {
      if (member.is_null()) continue;
      Author author = Author::kClient;
      if (name == "content" || std::ranges::count(kReasoningNames, name) > 0) author = speaker;
      if (name == "role" && IsStandardRole(member)) author = Author::kTemplate;
      ASSIGN_OR_RETURN(const jinja::Value value, Any(member, author));
      RETURN_IF_ERROR(Set(*dict, name, value));
    }
    if (has_reasoning) RETURN_IF_ERROR(Set(*dict, "reasoning_content", reasoning));
    return dict;
  }

  jinja::Heap& heap_;
};

}  // namespace

struct ChatTemplate::Parsed {
  Programs programs;  // The templates by name. If there are any, kDefault is among them.
  SpecialTokens special_tokens;
  Json default_variables;
};

ChatTemplate::ChatTemplate(std::shared_ptr<const Parsed> parsed) : parsed_(std::move(parsed)) {}

StatusOr<ChatTemplate> ChatTemplate::Load(std::optional<std::string_view> tokenizer_config_json,
                                          std::optional<std::string_view> chat_template_jinja,
                                          std::optional<std::string_view> special_tokens_map_json,
                                          std::optional<std::string_view> default_variables_json) {
  auto parsed = std::make_shared<Parsed>();
  ASSIGN_OR_RETURN(
      parsed->default_variables,
      ParseDefaultVariables("the template's default variables", default_variables_json));
  ASSIGN_OR_RETURN(const Json config, ParseObject(kConfigFile, tokenizer_config_json));
  RETURN_IF_ERROR(ReadSpecialTokens(kConfigFile, config, parsed->special_tokens));
  // A config without `added_tokens_decoder` is in the older format. Only then does transformers
  // read special_tokens_map.json, whose entries then override the config's.
  if (!config.contains("added_tokens_decoder")) {
    ASSIGN_OR_RETURN(const Json tokens, ParseObject(kTokensFile, special_tokens_map_json));
    RETURN_IF_ERROR(ReadSpecialTokens(kTokensFile, tokens, parsed->special_tokens));
  }
  if (chat_template_jinja) {
    RETURN_IF_ERROR(AddProgram(kTemplateFile, kDefault, *chat_template_jinja, parsed->programs));
  } else if (config.contains("chat_template")) {
    RETURN_IF_ERROR(AddPrograms(config["chat_template"], parsed->programs));
  }
  return ChatTemplate(std::move(parsed));
}

Status ChatTemplate::CheckSource(std::string_view name, std::string_view source) {
  if (Json::accept(source)) {
    return InvalidArgument("{}: this is JSON; give the template itself, as in chat_template.jinja",
                           name);
  }
  Programs programs;
  RETURN_IF_ERROR(AddProgram(name, kDefault, source, programs));
  const bool reads_messages =
      std::ranges::any_of(programs.at(kDefault)->tokens, [](const jinja::Token& token) {
        return token.kind == jinja::Token::Kind::kName && token.text == "messages";
      });
  if (reads_messages) return OkStatus();
  return InvalidArgument("{}: not a chat template, since it never reads `messages`", name);
}

Status ChatTemplate::CheckDefaultVariables(std::string_view name, std::string_view json) {
  ASSIGN_OR_RETURN(const Json defaults, ParseDefaultVariables(name, json));
  jinja::Heap heap;
  return WithContext(Importer(heap).Variables(Json::object(), defaults, {}).status(), name);
}

bool ChatTemplate::has_template() const { return !parsed_->programs.empty(); }

std::optional<std::string> ChatTemplate::SpecialToken(const std::string& name) const {
  const auto found = parsed_->special_tokens.find(name);
  if (found == parsed_->special_tokens.end()) return std::nullopt;
  return found->second;
}

bool ChatTemplate::Mentions(std::string_view text) const {
  const auto holds = [&](std::string_view own) { return jinja::Find(own, text) != own.npos; };
  for (const auto& [name, program] : parsed_->programs) {
    if (std::ranges::any_of(program->tokens, holds, &jinja::Token::text)) return true;
  }
  return std::ranges::any_of(parsed_->special_tokens, holds, &SpecialTokens::value_type::second);
}

StatusOr<AuthoredText> ChatTemplate::Render(const Json& variables,
                                            const RenderLimits& limits) const {
  if (!has_template()) {
    return InvalidArgument("this model has no chat template, in {} or {}; send it a plain prompt",
                           kTemplateFile, kConfigFile);
  }
  if (!variables.contains("messages") || !variables["messages"].is_array() ||
      variables["messages"].empty()) {
    return InvalidArgument("messages must be a list of at least one message");
  }
  const bool has_tools = variables.contains("tools") && !variables["tools"].is_null();
  const Programs& programs = parsed_->programs;
  const auto& program = programs.at(has_tools && programs.contains(kToolUse) ? kToolUse : kDefault);

  jinja::Heap heap(limits);
  ASSIGN_OR_RETURN(
      const jinja::Dict* imported,
      Importer(heap).Variables(variables, parsed_->default_variables, parsed_->special_tokens));
  StatusOr<AuthoredText> prompt = jinja::Run(*program, *imported, heap);
  if (!prompt.ok()) return WithContext(prompt.status(), "chat template");
  return prompt;
}

}  // namespace rekindle
