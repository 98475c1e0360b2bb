// The input is a chat template.
#include <nlohmann/json.hpp>

#include "absl/strings/str_split.h"
#include "core/base/file.h"
#include "frontend/chat_template/chat_template.h"
#include "frontend/tokenizer/unicode.h"
#include "tests/fuzz/targets/targets.h"

namespace rekindle::fuzz {
namespace {

StatusOr<AuthoredText> Render(std::string_view source) {
  static const auto variables = nlohmann::ordered_json::parse(R"({
    "add_generation_prompt": true, "numbers": [0, -1, 9223372036854775807, 1e308, 0.5],
    "tools": [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}],
    "messages": [
      {"role": "system", "content": " Caf\u00e9 \ud83d\ude42\n"}, {"role": "user", "content": "Go."},
      {"role": "assistant", "content": "", "reasoning_content": "So.", "tool_calls": [
        {"id": "call00001", "function": {"name": "f", "arguments": {"a": [1, null]}}}]},
      {"role": "tool", "content": "Done.", "tool_call_id": "call00001"}]})");
  ASSIGN_OR_RETURN(const ChatTemplate loaded,
                   ChatTemplate::Load(R"({"bos_token": "<s>", "eos_token": "</s>"})", source));
  return loaded.Render(variables, {.steps = 20'000, .memory_bytes = 1 << 20});
}

bool RunTemplate(std::string_view input) {
  const StatusOr<AuthoredText> prompt = Render(input);
  if (!prompt.ok()) return false;
  const std::string_view text = prompt->text();
  REKINDLE_CHECK(tokenizing::IsUtf8(text));
  // Only the client has this character, unless the template holds it or an escape for it.
  constexpr std::string_view kClients = "\U0001F642";
  if (input.find(kClients) != input.npos || input.find("\\U") != input.npos) return true;
  for (size_t at = text.find(kClients); at != text.npos; at = text.find(kClients, at + 1)) {
    REKINDLE_CHECK(prompt->LeastTrustedAuthor(text.substr(at, kClients.size())) == Author::kClient);
  }
  return true;
}

std::vector<std::string> TemplateSeeds() {
  std::vector<std::string> seeds =
      absl::StrSplit(ReadFile("tests/frontend/chat_template/constructs.txt").value(), "\n---\n");
  std::erase_if(seeds, [](const std::string& seed) { return !Render(seed).ok(); });
  for (const char* name : {"hermes", "llama3", "mistral"}) {
    seeds.push_back(
        ReadFile(fmt::format("tests/frontend/openai/templates/{}.jinja", name)).value());
  }
  return seeds;
}

}  // namespace

Target Template() { return {"template", RunTemplate, TemplateSeeds}; }

}  // namespace rekindle::fuzz
