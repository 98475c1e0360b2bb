#include "engine/program/program.h"

#include <fmt/format.h>

#include <iterator>

#include "engine/program/op_fields.h"

namespace rekindle {
namespace {

// A float is written in hexadecimal, which is exact and the same in every version of fmt.
std::string FieldText(float number) { return fmt::format("{:a}", number); }
std::string FieldText(int number) { return fmt::format("{}", number); }
std::string FieldText(const std::optional<int>& id) { return id ? FieldText(*id) : "-"; }
std::string FieldText(CacheGroup group) { return FieldText(static_cast<int>(group)); }
std::string FieldText(const Activation& activation) {
  const auto& [kind, alpha, limit] = activation;
  return fmt::format("{}/{:a}/{:a}", static_cast<int>(kind), alpha, limit);
}

}  // namespace

std::string Describe(const Program& program) {
  std::string text;
  const auto out = std::back_inserter(text);
  fmt::format_to(out, "program {}\n", program.vocab);
  for (const KvGroup& kv : {program.kv.full, program.kv.window}) {
    if (kv.layers == 0) continue;
    fmt::format_to(out, "kv {} {} {} {} {}\n", kv.layers, kv.heads, kv.kv_heads, kv.head_size,
                   kv.window_tokens);
  }
  if (const auto& [layers, heads, key_heads, key_size, value_size, taps] = program.kv.state;
      layers > 0) {
    fmt::format_to(out, "state {} {} {} {} {} {}\n", layers, heads, key_heads, key_size, value_size,
                   taps);
  }
  for (const Weight& weight : program.weights) {
    const Encoding& encoding = weight.encoding;
    fmt::format_to(out, "weight {} {} {} {} {} {} {}", weight.experts, weight.rows, weight.columns,
                   FormatName(encoding.format), encoding.group_columns, encoding.has_zeros,
                   encoding.reorders_inputs);
    for (const WeightPart& part : weight.parts) {
      fmt::format_to(out, " {} {} {} {}", part.name, part.size, part.run_size, part.first_run);
    }
    text += '\n';
  }
  for (const std::vector<float>& table : program.rope_frequencies) {
    fmt::format_to(out, "rope {:a}\n", fmt::join(table, " "));
  }
  for (const Op& op : program.ops) {
    text += NameOf(op);
    ForEachField(op, [&](FieldUse /*use*/, const auto& field) { text += ' ' + FieldText(field); });
    text += '\n';
  }
  return text;
}

}  // namespace rekindle
