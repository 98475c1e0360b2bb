#include "frontend/openai/response_format.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

namespace rekindle::openai {
namespace {

constexpr size_t kMaxOptions = 64;

// These fields hold a schema. The names come from llama.cpp, SGLang, vLLM, Ollama and Gemini.
constexpr auto kSchemaFields = std::to_array<std::string_view>(
    {"json_schema", "guided_json", "format", "response_schema", "schema"});

constexpr auto kRefusedFields = std::to_array<std::string_view>(
    {"choice", "choices", "ebnf", "grammar", "grammar_string", "guided_choice", "guided_grammar",
     "guided_regex", "guided_whitespace_pattern", "lark_grammar", "output_format", "regex",
     "regex_pattern", "regex_schema", "structural_tag"});

// The fields above are also looked for in these objects, where other servers expect them or where
// clients put them by mistake.
constexpr auto kEnvelopes = std::to_array<std::string_view>(
    {"nvext", "extra_body", "guided_options_request", "parameters", "sampling_params"});

// These objects hold only a constraint and its options.
constexpr auto kConstraintObjects =
    std::to_array<std::string_view>({"structured_outputs", "guided_decoding"});

bool IsObject(const RequestField& field) { return field.present() && field.json().is_object(); }

// An empty string or false counts as unset, because some clients always send the field.
bool IsSet(const RequestField& field) {
  return field.present() && !field.Is(R"("")") && !field.Is("false");
}

// Returns whether `field` has the form of OpenAI's `json_schema` object, which wraps a schema.
bool IsSchemaWrapper(const RequestField& field) {
  if (!IsObject(field) || !field["schema"].present()) return false;
  return std::ranges::all_of(
      field.json().get_ref<const OrderedJson::object_t&>(), [](const auto& member) {
        const std::string& key = member.first;
        return key == "schema" || key == "name" || key == "description" || key == "strict";
      });
}

void Refuse(const RequestField& field) {
  if (!IsSet(field)) return;
  field.Unsupported("is not supported; an answer can be constrained only by a JSON schema");
}

class FormatReader {
 public:
  std::optional<ResponseFormat> Read(const RequestField& body) && {
    ReadFields(body);
    for (const std::string_view name : kEnvelopes) {
      if (IsObject(body[name])) ReadFields(body[name]);
    }
    // OpenAI's Responses API and Anthropic's Messages API put the format in these objects.
    for (const std::string_view name : {"text", "output_config"}) {
      if (IsObject(body[name]) && !body[name]["format"].Is(R"({"type":"text"})")) {
        const RequestField format = body[name]["format"];
        if (format.present()) format.Unsupported("is not supported here; use response_format");
      }
    }
    return std::move(format_);
  }

 private:
  void ReadFields(const RequestField& object) {
    ReadOpenAiFormat(object["response_format"]);
    for (const std::string_view name : kRefusedFields) Refuse(object[name]);
    for (const std::string_view name : kSchemaFields) {
      const RequestField field = object[name];
      if (name == "format" && field.Is(R"("json")")) {
        AskForObject(field);
      } else if (field.present() && !field.Is(R"("")")) {
        AskForSchema(field, field);
      }
    }
    if (IsSet(object["json_mode"])) AskForObject(object["json_mode"]);
    if (const RequestField type = object["response_mime_type"]; type.Is(R"("application/json")")) {
      AskForObject(type);
    } else if (!type.Is(R"("text/plain")")) {
      Refuse(type);
    }
    for (const std::string_view name : kConstraintObjects) {
      for (const auto& [key, field] : object[name].Members(kMaxOptions)) {
        if (key == "json" || key == "json_schema") {
          if (field.present()) AskForSchema(field, field);
        } else if (key == "json_object") {
          if (field.Bool().value_or(false)) AskForObject(field);
        } else {
          Refuse(field);
        }
      }
    }
  }

  void ReadOpenAiFormat(const RequestField& format) {
    if (!format.present()) return;
    const std::string_view type = format["type"].Required().String().value_or("text");
    if (type != "text" && type != "json_object" && type != "json_schema") {
      format["type"].Unsupported(
          fmt::format("must be text, json_object or json_schema, not \"{}\"", Excerpt(type)));
    }
    for (const std::string_view name : kRefusedFields) Refuse(format[name]);
    if (type == "json_object") AskForObject(format);

    // The schema may be where OpenAI, llama.cpp, TGI or LiteLLM puts it, in that order.
    const RequestField wrapper = format["json_schema"];
    bool has_schema = false;
    for (const RequestField& schema :
         {wrapper.present() ? wrapper["schema"].Required() : wrapper, format["schema"],
          format["value"], format["response_schema"]}) {
      if (!schema.present()) continue;
      has_schema = true;
      if (type == "text") schema.Invalid("needs the type json_schema or json_object, not text");
      if (type != "json_object" || !schema.Is("{}")) AskForSchema(format, schema);
    }
    if (type == "json_schema" && !has_schema) wrapper.Required();
  }

  // Asks for any JSON object. A schema in another field is more specific, and overrides this.
  void AskForObject(const RequestField& source) {
    if (!format_) format_ = {source, std::nullopt, nullptr};
  }

  void AskForSchema(const RequestField& source, RequestField schema) {
    if (!schema.status().ok()) return;
    std::shared_ptr<const OrderedJson> parsed;
    if (schema.is_string()) {
      auto json = ParseJsonBody(*schema.String(), schema.limits());
      if (!json.ok()) {
        return schema.Invalid(fmt::format("must be a JSON schema, or a string that holds one: {}",
                                          Message(json.status())));
      }
      parsed = *std::move(json);
      schema = schema.WithValue(*parsed);
    }
    if (IsSchemaWrapper(schema)) schema = schema["schema"];
    if (!format_ || !format_->schema) {
      format_ = {source, std::move(schema), std::move(parsed)};
    } else if (format_->schema->json() != schema.json()) {
      schema.Invalid(fmt::format("differs from {}; send one schema", format_->schema->path()));
    }
  }

  std::optional<ResponseFormat> format_;
};

}  // namespace

std::optional<ResponseFormat> ReadResponseFormat(const RequestField& body) {
  return FormatReader().Read(body);
}

}  // namespace rekindle::openai
