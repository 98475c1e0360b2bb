#include "frontend/conversation/prompt_format.h"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "frontend/conversation/model_output_format.h"
#include "frontend/tokenizer/unicode.h"

namespace rekindle {
namespace {

constexpr std::string_view kSampleMessages = R"({
  "system": {"role": "system", "content": "probe-system"},
  "user": {"role": "user", "content": "Go."},
  "assistant": {"role": "assistant", "content": "Gone."},
  "call": {"role": "assistant", "content": "", "tool_calls": [
    {"id": "probe0001", "type": "function", "function": {"name": "probe", "arguments": {}}}]},
  "two calls": {"role": "assistant", "content": "", "tool_calls": [
    {"id": "probe0001", "type": "function", "function": {"name": "probe", "arguments": {}}},
    {"id": "probe0002", "type": "function", "function": {"name": "probe-two", "arguments": {}}}]},
  "result": {"role": "tool", "content": "Done.", "tool_call_id": "probe0001"}})";

// Renders the messages of kSampleMessages that `names` lists. Returns nothing if the template
// refuses them.
std::optional<std::string> RenderSample(const ChatTemplate& chat_template,
                                        std::initializer_list<const char*> names) {
  const OrderedJson samples = OrderedJson::parse(kSampleMessages);
  OrderedJson variables;
  variables["add_generation_prompt"] = true;
  for (const char* name : names) variables["messages"].push_back(samples.at(name));
  const StatusOr<AuthoredText> prompt = chat_template.Render(variables);
  return prompt.ok() ? std::optional(prompt->text()) : std::nullopt;
}

bool Holds(const std::optional<std::string>& prompt, std::string_view part) {
  return prompt && prompt->find(part) != std::string::npos;
}

// Returns whether this is a marker of thinking or of tool calls. Our responses can hold such a
// marker as text, for example after a malformed call, and clients send it back in the next turn.
bool IsOutputMarker(std::string_view spelling) {
  return spelling == kThinkTags.start || spelling == kThinkTags.end || spelling == "</tool_call>" ||
         std::ranges::count(kToolCallFormats, spelling, &ToolCallFormat::marker) > 0;
}

// Returns whether `spelling` has the form <|name|>, which many model families reserve for control
// tokens. DeepSeek uses full-width bars.
bool HasBars(std::string_view spelling) {
  return (spelling.starts_with("<|") && spelling.ends_with("|>")) ||
         (spelling.starts_with("<｜") && spelling.ends_with("｜>"));
}

// Returns whether `spelling` looks like a marker. Vocabularies also have added tokens that are
// words or runs of white space or punctuation, and those are ordinary text even if the template
// uses them.
bool MixesLettersAndSymbols(std::string_view spelling) {
  bool has_letter = false;
  bool has_symbol = false;
  while (!spelling.empty()) {
    const tokenizing::Char next = tokenizing::FirstChar(spelling);
    spelling.remove_prefix(next.size);
    if (tokenizing::IsWordChar(next.code)) {
      has_letter = true;
    } else if (!tokenizing::IsSpace(next.code)) {
      has_symbol = true;
    }
  }
  return has_letter && has_symbol;
}

// Decides which added tokens a client must not be able to write. The tokenizer's `special` flag is
// not enough, because Qwen's <tool_response> and DeepSeek's <｜User｜> lack it.
ControlTokens FindControlTokens(const ChatTemplate& chat_template, const Tokenizer& tokenizer) {
  // The samples reveal the tokens that the template assembles from pieces, such as a role's name.
  const std::string samples =
      RenderSample(chat_template, {"system", "user"}).value_or("") +
      RenderSample(chat_template, {"user", "assistant", "user"}).value_or("") +
      RenderSample(chat_template, {"user", "call", "result"}).value_or("");
  const auto template_writes = [&](std::string_view spelling) {
    return chat_template.Mentions(spelling) || samples.find(spelling) != std::string::npos;
  };
  ControlTokens controls;
  for (const auto& [id, spelling, special] : tokenizer.AddedTokens()) {
    if (IsOutputMarker(spelling)) {
      controls.Add(id, Author::kAssistant);
    } else if (special || HasBars(spelling) ||
               (MixesLettersAndSymbols(spelling) && template_writes(spelling))) {
      controls.Add(id, Author::kTemplate);
    }
  }
  return controls;
}

bool HasRole(const OrderedJson& message, std::string_view role) {
  return message["role"].get_ref<const std::string&>() == role;
}

// Puts the system message where the template had it in the earlier turn, when the user's message
// was the last. The new prompt then still starts with the earlier one, so its cached prefix is
// reused.
void MoveSystemIntoLastUserMessage(OrderedJson::array_t& messages) {
  if (!HasRole(messages.front(), "system")) return;
  const auto user =
      std::find_if(messages.rbegin(), messages.rend(),
                   [](const OrderedJson& message) { return HasRole(message, "user"); });
  if (user == messages.rend()) return;
  OrderedJson& content = (*user)["content"];
  content = messages.front()["content"].get<std::string>() + "\n\n" + content.get<std::string>();
  messages.erase(messages.begin());
}

// Gives each tool call a message of its own, followed at once by its result. The templates that
// need this write no ids, so only the order tells the model which result belongs to which call.
OrderedJson::array_t SplitCalls(OrderedJson::array_t messages) {
  OrderedJson::array_t split;
  for (size_t next = 0; next < messages.size();) {
    OrderedJson message = std::move(messages[next++]);
    if (!message.contains("tool_calls") || message["tool_calls"].size() < 2) {
      split.push_back(std::move(message));
      continue;
    }
    const size_t first_result = next;
    // Maps a call's id to the index of its result. Equal ids keep their order.
    std::multimap<std::string, size_t> results;
    for (; next < messages.size() && HasRole(messages[next], "tool"); ++next) {
      results.emplace(messages[next]["tool_call_id"].get<std::string>(), next);
    }
    OrderedJson calls = std::exchange(message["tool_calls"], OrderedJson::array());
    for (OrderedJson& call : calls) {
      const auto id = call["id"].get<std::string>();
      message["tool_calls"].push_back(std::move(call));
      // Any text and thinking stay with the first call.
      split.push_back(std::exchange(message, OrderedJson{{"role", "assistant"}, {"content", ""}}));
      const auto result = results.lower_bound(id);
      if (result == results.end() || result->first != id) continue;
      split.push_back(std::exchange(messages[result->second], nullptr));
      results.erase(result);
    }
    for (size_t i = first_result; i < next; ++i) {
      if (!messages[i].is_null()) split.push_back(std::move(messages[i]));
    }
  }
  return split;
}

}  // namespace

PromptFormat DetectPromptFormat(const ChatTemplate& chat_template, const Tokenizer& tokenizer) {
  const auto render = [&](std::initializer_list<const char*> names) {
    return RenderSample(chat_template, names);
  };
  const bool writes_system = Holds(render({"system", "user"}), "probe-system");
  const auto drops_system = [&](const std::optional<std::string>& prompt) {
    return writes_system && prompt && !Holds(prompt, "probe-system");
  };
  return {
      .control_tokens = FindControlTokens(chat_template, tokenizer),
      .drops_system_after_assistant = drops_system(render({"system", "user", "assistant"})),
      .drops_system_after_tool = drops_system(render({"system", "user", "call", "result"})),
      .one_call_per_message = Holds(render({"user", "call"}), "probe") &&
                              !Holds(render({"user", "two calls"}), "probe-two"),
  };
}

void FitToTemplate(const PromptFormat& format, OrderedJson& messages) {
  auto& list = messages.get_ref<OrderedJson::array_t&>();
  if (list.empty()) return;
  if (format.one_call_per_message) list = SplitCalls(std::move(list));
  if ((format.drops_system_after_assistant && HasRole(list.back(), "assistant")) ||
      (format.drops_system_after_tool && HasRole(list.back(), "tool"))) {
    MoveSystemIntoLastUserMessage(list);
  }
}

}  // namespace rekindle
