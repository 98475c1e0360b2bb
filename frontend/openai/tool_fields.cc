#include "frontend/openai/tool_fields.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "core/base/sha256.h"

namespace rekindle::openai {
namespace {

constexpr size_t kMaxTools = 128;
constexpr size_t kMaxCalls = 1024;
constexpr size_t kMaxNameBytes = 64;

void RequireToolFormat(const RequestField& field, const ModelOutputFormat& format) {
  if (format.tools != nullptr) return;
  field.Unsupported(
      "needs a model with tools, but this one's chat template writes calls in none of the "
      "Qwen/Hermes, Llama 3 and Mistral formats");
}

// Returns the `function` member of a tool, a tool call or a tool choice.
RequestField FunctionOf(const RequestField& field) {
  const std::string_view type = field["type"].String().value_or("function");
  if (type != "function") {
    field["type"].Unsupported(
        fmt::format("is \"{}\", but only function is supported", Excerpt(type)));
  }
  return field["function"].Required();
}

// Reads a tool's name. Its characters are restricted because templates write it into JSON without
// escaping it.
std::string_view ReadName(const RequestField& field) {
  const std::string_view name = field.Required().String().value_or("");
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  if (name.empty() || name.size() > kMaxNameBytes || !std::ranges::all_of(name, is_plain)) {
    field.Invalid(fmt::format("must be 1 to {} letters, digits, '_', '-' or '.', not \"{}\"",
                              kMaxNameBytes, Excerpt(name)));
  }
  return name;
}

// Returns the entries of `tools` that `choices` name.
std::vector<Tool> Chosen(const std::vector<Tool>& tools, const std::vector<RequestField>& choices) {
  std::vector<Tool> chosen;
  for (const RequestField& choice : choices) {
    const RequestField field = FunctionOf(choice)["name"];
    const std::string_view name = ReadName(field);
    const auto tool = std::ranges::find(tools, name, &Tool::name);
    if (tool == tools.end()) {
      field.Invalid(fmt::format("is \"{}\", which is none of the tools", Excerpt(name)));
    } else {
      chosen.push_back(*tool);
    }
  }
  return chosen;
}

// Reads a call's id, and replaces it with a short hash if the template needs short ids. The
// conversation may have begun with another model, whose ids this template would refuse.
std::string ReadCallId(const RequestField& field, const ModelOutputFormat& format) {
  std::string id(field.Required().String().value_or(""));
  const bool is_short =
      id.size() == kShortCallIdLength && std::ranges::all_of(id, absl::ascii_isalnum);
  if (is_short || format.tools == nullptr || !format.tools->short_ids) return id;
  return Sha256().AddField(id).FinishHex().substr(0, kShortCallIdLength);
}

// Parses a call's arguments, which the API sends as a string. Templates print the arguments as JSON
// themselves, and would put quotes around a string.
OrderedJson ReadArguments(const RequestField& field, TemplateValueBudget& budget) {
  const std::string_view text = field.Required().String().value_or("");
  if (text.empty() || !field.status().ok()) return OrderedJson::object();
  const StatusOr<std::shared_ptr<const OrderedJson>> arguments =
      ParseJsonBody(text, field.limits());
  if (arguments.ok()) return budget.Copy(field, **arguments);
  field.Invalid(fmt::format("must hold a JSON object, not \"{}\": {}", Excerpt(text),
                            Message(arguments.status())));
  return {};
}

}  // namespace

std::vector<Tool> ReadTools(const RequestField& body, const ModelOutputFormat& format) {
  std::vector<Tool> tools;
  for (const RequestField& item : body["tools"].Items(kMaxTools)) {
    RequireToolFormat(body["tools"], format);
    const RequestField function = FunctionOf(item);
    const Tool tool{ReadName(function["name"]), function["parameters"],
                    function["strict"].Bool().value_or(false)};
    if (std::ranges::count(tools, tool.name, &Tool::name) > 0) {
      function["name"].Invalid("repeats the name of an earlier tool");
    }
    if (tool.parameters.present() && !tool.parameters.json().is_object()) {
      tool.parameters.Invalid("must be an object");
    }
    tools.push_back(tool);
  }
  return tools;
}

ToolChoice ReadToolChoice(const RequestField& body, const ModelOutputFormat& format) {
  ToolChoice result{ReadTools(body, format)};
  result.parallel = body["parallel_tool_calls"].Bool().value_or(true);
  const RequestField choice = body["tool_choice"];
  if (choice.present() && !choice.is_string() && !choice["type"].Is(R"("allowed_tools")")) {
    return {Chosen(result.tools, {choice}), /*required=*/true, /*parallel=*/false};
  }
  const bool is_list = choice.present() && !choice.is_string();
  if (is_list) {
    result.is_subset = true;
    result.tools =
        Chosen(result.tools, choice["allowed_tools"]["tools"].Required().Items(kMaxTools));
  }
  const RequestField field = is_list ? choice["allowed_tools"]["mode"] : choice;
  const std::string_view mode = field.String().value_or("auto");
  if (mode == "none") return {};
  result.required = mode == "required";
  if (!result.required && mode != "auto") {
    field.Invalid(fmt::format("must be none, auto or required, not \"{}\"", Excerpt(mode)));
  }
  if (result.required && result.tools.empty()) field.Invalid("is required, but there are no tools");
  return result;
}

void AddToolFields(const RequestField& message, const ModelOutputFormat& format,
                   TemplateValueBudget& budget, OrderedJson& out) {
  if (out["role"] == "tool") {
    RequireToolFormat(message["role"], format);
    out["tool_call_id"] = ReadCallId(message["tool_call_id"], format);
  }
  for (const RequestField& call : message["tool_calls"].Items(kMaxCalls)) {
    RequireToolFormat(message["tool_calls"], format);
    if (out["role"] != "assistant") message["tool_calls"].Invalid("is for the role assistant only");
    const RequestField function = FunctionOf(call);
    OrderedJson entry;
    entry["id"] = ReadCallId(call["id"], format);
    entry["type"] = "function";
    entry["function"]["name"] = function["name"].Required().String().value_or("");
    entry["function"]["arguments"] = ReadArguments(function["arguments"], budget);
    out["tool_calls"].push_back(std::move(entry));
  }
}

}  // namespace rekindle::openai
