#include "frontend/openai/prompt_fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "frontend/openai/tool_fields.h"

namespace rekindle::openai {
namespace {

constexpr size_t kMaxParts = 16384;
constexpr size_t kMaxTemplateArguments = 64;

// Returns the longest text that is tokenised. Tokenising can take dozens of times a text's size in
// memory, so a text that is far beyond the context is refused first. Real text has about 4 bytes
// per token.
size_t MaxTextBytes(const ServedModel& model) {
  return std::max(size_t{1} << 20, size_t{32} * model.max_model_len);
}

// Records an error unless `field` is absent, an empty list or false.
void RefuseUnlessEmpty(const RequestField& field) {
  if (field.present() && !field.Is("[]") && !field.Is("false")) {
    field.Unsupported("is not supported");
  }
}

std::string_view ReadRole(const RequestField& field) {
  const std::string_view role = field.Required().String().value_or("");
  // OpenAI has renamed the system role to developer, but templates know only the old name.
  if (role == "developer") return "system";
  if (role == "function") {
    field.Unsupported("is function, which is not supported; use tools and the role tool");
  } else if (role != "system" && role != "user" && role != "assistant" && role != "tool") {
    field.Invalid(fmt::format("must be system, developer, user, assistant or tool, not \"{}\"",
                              Excerpt(role)));
  }
  return role;
}

std::string ReadContent(const RequestField& content) {
  if (!content.is_array()) return std::string(content.String().value_or(""));
  std::vector<std::string_view> texts;
  for (const RequestField& part : content.Items(kMaxParts)) {
    const std::string_view type = part["type"].Required().String().value_or("");
    if (type != "text" && type != "refusal") {
      part["type"].Unsupported(fmt::format("is \"{}\", but only text is supported", Excerpt(type)));
    }
    texts.push_back(part[type].Required().String().value_or(""));
  }
  return fmt::format("{}", fmt::join(texts, "\n"));
}

// Returns the first of the message's reasoning fields that is not empty, because a client may send
// an empty one beside the one that it uses.
std::optional<std::string_view> ReadReasoning(const RequestField& message) {
  std::optional<std::string_view> reasoning;
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    const std::optional<std::string_view> text = message[name].String();
    if (text && reasoning.value_or("").empty()) reasoning = text;
  }
  return reasoning;
}

OrderedJson ReadMessage(const RequestField& field, const ModelOutputFormat& format,
                        TemplateValueBudget& budget) {
  const std::string_view role = ReadRole(field["role"]);
  for (const char* name : {"function_call", "audio", "images"}) RefuseUnlessEmpty(field[name]);
  OrderedJson message;
  message["role"] = role;
  message["content"] =
      ReadContent(role == "assistant" ? field["content"] : field["content"].Required());
  if (const auto name = field["name"].String()) message["name"] = *name;
  // Templates differ in which of these two names they read.
  if (const auto reasoning = ReadReasoning(field)) {
    message["reasoning_content"] = *reasoning;
    message["reasoning"] = *reasoning;
  }
  AddToolFields(field, format, budget, message);
  return message;
}

OrderedJson ReadTemplateVariables(const RequestField& body, const TextProcessor& text) {
  const ModelOutputFormat& format = text.output_format;
  for (const char* name : {"functions", "documents", "chat_template", "continue_final_message"}) {
    RefuseUnlessEmpty(body[name]);
  }
  TemplateValueBudget budget(body.limits().rendering);
  OrderedJson variables;
  variables["add_generation_prompt"] = body["add_generation_prompt"].Bool().value_or(true);
  for (const auto& [name, value] : body["chat_template_kwargs"].Members(kMaxTemplateArguments)) {
    if (name == "messages") value.Invalid("cannot be set; use the request's own messages");
    // transformers treats these two as options and not as variables, and we do not implement them.
    if (name == "chat_template" || name == "continue_final_message") RefuseUnlessEmpty(value);
    variables[std::string(name)] =
        value.present() ? budget.Copy(value, value.json()) : OrderedJson();
  }
  if (!ReadTools(body, format).empty())
    variables["tools"] = budget.Copy(body["tools"], body["tools"].json());
  OrderedJson messages = OrderedJson::array();
  for (const RequestField& message : body["messages"].Required().Items(body.limits().messages)) {
    messages.push_back(ReadMessage(message, format, budget));
    if (!body.status().ok()) return {};
  }
  if (messages.empty()) body["messages"].Invalid("must hold at least one message");
  FitToTemplate(*text.prompt_format, messages);
  variables["messages"] = std::move(messages);
  return variables;
}

std::vector<Token> Encode(const RequestField& source, const AuthoredText& prompt,
                          bool add_special_tokens, const ControlTokens& controls,
                          const ServedModel& model) {
  const std::string& text = prompt.text();
  if (text.size() > MaxTextBytes(model)) {
    source.RecordError(
        OutOfRange("the prompt has {} bytes; with this model's context of {} tokens the limit is "
                   "{}; shorten it",
                   text.size(), model.max_model_len, MaxTextBytes(model)));
  }
  if (!source.status().ok()) return {};
  StatusOr<std::vector<Token>> tokens =
      model.text.tokenizer->Encode(prompt, controls, add_special_tokens);
  if (tokens.ok()) return *std::move(tokens);
  source.RecordError(tokens.status());
  return {};
}

}  // namespace

std::vector<Token> ReadChatPrompt(const RequestField& body, const ServedModel& model) {
  const OrderedJson variables = ReadTemplateVariables(body, model.text);
  // The default is false because the template writes any BOS token itself.
  const bool add_special_tokens = body["add_special_tokens"].Bool().value_or(false);
  if (!body.status().ok()) return {};
  const StatusOr<AuthoredText> text =
      model.text.chat_template.Render(variables, body.limits().rendering);
  if (!text.ok()) {
    body["messages"].RecordError(text.status());
    return {};
  }
  if (text->text().empty()) {
    body["messages"].Invalid("come out of the model's chat template as no text");
  }
  return Encode(body["messages"], *text, add_special_tokens,
                model.text.prompt_format->control_tokens, model);
}

std::vector<Token> ReadTextPrompt(const RequestField& body, const RequestField& text,
                                  const ServedModel& model) {
  const bool add_special_tokens = body["add_special_tokens"].Bool().value_or(true);
  // A client that sends a raw prompt has applied the template itself, so it may write any control
  // token.
  return Encode(text, AuthoredText(text.String().value_or(""), Author::kClient), add_special_tokens,
                ControlTokens(), model);
}

std::string Tokenize(const RequestField& body, const ServedModel& model) {
  const RequestField prompt = body["prompt"];
  if (prompt.present() == body["messages"].present()) {
    prompt.Invalid("or messages is required, but not both");
  }
  const std::vector<Token> tokens =
      prompt.present() ? ReadTextPrompt(body, prompt, model) : ReadChatPrompt(body, model);
  return fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}]}})", tokens.size(),
                     model.max_model_len, fmt::join(tokens, ","));
}

std::string Detokenize(const RequestField& body, const ServedModel& model) {
  const std::vector<Token> tokens = body["tokens"].Required().Tokens(model.vocab_size);
  size_t size_bytes = 0;
  for (const Token token : tokens) size_bytes += model.text.tokenizer->Bytes(token).size();
  // The limit is doubled so that any result of /tokenize can be detokenised, even with the tokens
  // that the template added.
  if (const size_t limit = 2 * MaxTextBytes(model); size_bytes > limit) {
    body["tokens"].Invalid(fmt::format("spell {} bytes; the limit is {}", size_bytes, limit));
    return "";
  }
  return fmt::format(R"({{"prompt":{}}})",
                     QuoteJson(model.text.tokenizer->Decode(tokens, /*skip_special=*/false)));
}

}  // namespace rekindle::openai
