// Reads each section of a tokenizer.json. A missing key or a wrong type throws, and ReadSection
// turns that into an error that names the section.
#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "frontend/tokenizer/pipeline.h"
#include "frontend/tokenizer/tokenizer_json.h"
#include "frontend/tokenizer/unicode.h"

namespace rekindle::tokenizing {
namespace {

using Json = nlohmann::json;

// The ByteLevel pre-tokenizer splits by this pattern, unless its `use_regex` is false.
constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr size_t kMaxSteps = 64;  // This bounds the recursion that runs the pre-tokenizer's steps.

bool Has(const Json& object, const char* key) {
  return object.contains(key) && !object.at(key).is_null();
}

std::string Text(const Json& object, const char* key) { return object.at(key).get<std::string>(); }

bool Flag(const Json& object, const char* key, bool otherwise = false) {
  return Has(object, key) ? object.at(key).get<bool>() : otherwise;
}

Status Unsupported(std::string_view what) { return Unimplemented("{} is not supported", what); }

// Returns the enumerator whose value is the index of `name` in `names`.
template <typename Enum>
StatusOr<Enum> Choose(const std::string& name, std::initializer_list<std::string_view> names) {
  const auto* found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) return Unsupported(name);
  return static_cast<Enum>(found - names.begin());
}

// Returns the steps of a section in order. A step of the type Sequence is replaced by the steps
// that it lists under `list_key`.
std::vector<const Json*> Steps(const Json& section, const char* list_key) {
  if (section.is_null()) return {};
  if (Text(section, "type") != "Sequence") return {&section};
  std::vector<const Json*> steps;
  for (const Json& child : section.at(list_key)) {
    for (const Json* step : Steps(child, list_key)) steps.push_back(step);
  }
  return steps;
}

Status ReadModel(const Json& model, const ModelTables& tables, Pipeline& pipeline) {
  if (!model.is_object()) return InvalidArgument("missing, or not an object");
  // The oldest files give no type.
  if (Has(model, "type") && Text(model, "type") != "BPE") return Unsupported(Text(model, "type"));
  if (!Has(model, "merges")) return Unsupported("a model without merges");
  if (Has(model, "dropout") && model.at("dropout") != 0) return Unsupported("dropout");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (Has(model, affix) && !Text(model, affix).empty()) return Unsupported(affix);
  }
  if (!model.at("merges").is_array()) return InvalidArgument("merges is not a list");
  RETURN_IF_ERROR(tables.status);

  BpeOptions options;
  options.byte_fallback = Flag(model, "byte_fallback");
  if (Has(model, "unk_token")) options.unk_token = Text(model, "unk_token");
  options.fuse_unk = Flag(model, "fuse_unk");
  options.ignore_merges = Flag(model, "ignore_merges");
  ASSIGN_OR_RETURN(Vocabulary vocabulary, Vocabulary::Create(tables.spellings, tables.ids));
  ASSIGN_OR_RETURN(pipeline.model, Bpe::Create(std::move(vocabulary), tables.merges, options));
  return OkStatus();
}

StatusOr<Replace> ReadReplace(const Json& step) {
  if (Has(step.at("pattern"), "Regex")) return Unsupported("Replace with a Regex");
  Replace replace{Text(step.at("pattern"), "String"), Text(step, "content")};
  if (replace.from.empty() || replace.to.empty()) return Unsupported("Replace with empty text");
  return replace;
}

Status ReadNormalizer(const Json& section, Pipeline& pipeline) {
  for (const Json* step : Steps(section, "normalizers")) {
    const std::string type = Text(*step, "type");
    if (type == "NFC") {
      pipeline.normalizer.emplace_back(Nfc{});
    } else if (type == "Prepend") {
      pipeline.normalizer.emplace_back(Prepend{Text(*step, "prepend")});
    } else if (type == "Replace") {
      ASSIGN_OR_RETURN(Replace replace, ReadReplace(*step));
      pipeline.normalizer.emplace_back(std::move(replace));
    } else {
      return Unsupported(type);
    }
  }
  return OkStatus();
}

Status AddSplit(StatusOr<Pattern> pattern, Pipeline& pipeline,
                Split::Behavior behavior = Split::Behavior::kIsolated, bool invert = false) {
  RETURN_IF_ERROR(pattern.status());
  pipeline.pre_tokenizer.emplace_back(Split{*std::move(pattern), behavior, invert});
  return OkStatus();
}

Status ReadSplit(const Json& step, Pipeline& pipeline) {
  ASSIGN_OR_RETURN(
      const auto behavior,
      Choose<Split::Behavior>(Text(step, "behavior"), {"Isolated", "Removed", "Contiguous",
                                                       "MergedWithPrevious", "MergedWithNext"}));
  const Json& pattern = step.at("pattern");
  return AddSplit(Has(pattern, "Regex") ? Pattern::FromRegex(Text(pattern, "Regex"))
                                        : Pattern::FromLiteral(Text(pattern, "String")),
                  pipeline, behavior, Flag(step, "invert"));
}

Status ReadByteLevel(const Json& step, Pipeline& pipeline) {
  if (Flag(step, "add_prefix_space")) pipeline.pre_tokenizer.emplace_back(MarkSpaces{" "});
  if (Flag(step, "use_regex", true)) {
    RETURN_IF_ERROR(AddSplit(Pattern::FromRegex(kGpt2Pattern), pipeline));
  }
  pipeline.pre_tokenizer.emplace_back(SpellBytes{});
  return OkStatus();
}

StatusOr<MarkSpaces> ReadMetaspace(const Json& step) {
  MarkSpaces marks{Text(step, "replacement")};
  if (marks.mark.empty()) return InvalidArgument("Metaspace has an empty replacement");
  if (!Flag(step, "add_prefix_space", true)) {
    marks.scheme = MarkSpaces::Scheme::kNever;
  } else if (Has(step, "prepend_scheme")) {
    ASSIGN_OR_RETURN(marks.scheme, Choose<MarkSpaces::Scheme>(Text(step, "prepend_scheme"),
                                                              {"always", "first", "never"}));
  }
  return marks;
}

// Returns whether we can tell which piece of a text is "the first". To `tokenizers`, that is any
// piece which stems from the input's first character. We take the piece at the start of the text.
// The two agree unless earlier steps rewrite the text and then split it, or replace several
// characters at once.
bool CanTellFirstPiece(const Pipeline& pipeline) {
  const auto is_split = [](const auto& step) { return std::holds_alternative<Split>(step); };
  if (!pipeline.pre_tokenizer.empty()) {
    return pipeline.normalizer.empty() && std::ranges::all_of(pipeline.pre_tokenizer, is_split);
  }
  return std::ranges::all_of(pipeline.normalizer, [](const NormalizerStep& step) {
    const auto* replace = std::get_if<Replace>(&step);
    return replace == nullptr || FirstChar(replace->from).size == replace->from.size();
  });
}

Status ReadPreTokenizerStep(const Json& step, Pipeline& pipeline) {
  const std::string type = Text(step, "type");
  if (type == "Split") return ReadSplit(step, pipeline);
  if (type == "ByteLevel") return ReadByteLevel(step, pipeline);
  if (type == "Digits") {
    return AddSplit(Pattern::FromRegex(Flag(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)"),
                    pipeline);
  }
  if (type != "Metaspace") return Unsupported(type);
  ASSIGN_OR_RETURN(const MarkSpaces marks, ReadMetaspace(step));
  if (marks.scheme == MarkSpaces::Scheme::kFirst && !CanTellFirstPiece(pipeline)) {
    return Unsupported("Metaspace with prepend_scheme \"first\" after steps that rewrite the text");
  }
  pipeline.pre_tokenizer.emplace_back(marks);
  if (!Flag(step, "split", true)) return OkStatus();
  return AddSplit(Pattern::FromLiteral(marks.mark), pipeline, Split::Behavior::kMergedWithNext);
}

Status ReadPreTokenizer(const Json& section, Pipeline& pipeline) {
  const std::vector<const Json*> steps = Steps(section, "pretokenizers");
  if (steps.size() > kMaxSteps) return Unsupported(fmt::format("more than {} steps", kMaxSteps));
  for (const Json* step : steps) RETURN_IF_ERROR(ReadPreTokenizerStep(*step, pipeline));
  return OkStatus();
}

// Like `tokenizers`, this ignores the `id` in the file. It numbers the tokens that are not in the
// vocabulary consecutively, after those that are.
Status ReadAddedTokens(const Json& section, Pipeline& pipeline) {
  const Vocabulary& vocabulary = pipeline.model.vocabulary();
  Token next_id = vocabulary.count();
  std::set<std::string, std::less<>> special;
  for (const Json& entry : section) {
    const std::string content = Text(entry, "content");
    if (content.empty()) continue;
    const auto [known, is_new] = pipeline.added_ids.try_emplace(content);
    if (is_new) {
      const std::optional<Token> in_model = vocabulary.Find(content);
      known->second = in_model ? *in_model : next_id++;
    }
    const bool normalized = Flag(entry, "normalized");
    pipeline.added[known->second] = {
        .id = known->second,
        .text = normalized ? Normalize(pipeline.normalizer, content) : content,
        .normalized = normalized,
        .single_word = Flag(entry, "single_word"),
        .lstrip = Flag(entry, "lstrip"),
        .rstrip = Flag(entry, "rstrip"),
        .special = Flag(entry, "special")};
    if (Flag(entry, "special")) special.insert(content);
  }
  pipeline.special.resize(std::max(vocabulary.size(), next_id));
  for (const auto& [id, token] : pipeline.added) {
    (token.normalized ? pipeline.normalized_tokens : pipeline.raw_tokens).Add(token);
    pipeline.special[id] = special.contains(token.text);
  }
  return OkStatus();
}

Status ReadTemplate(const Json& step, Pipeline& pipeline) {
  int sequences = 0;
  for (const Json& piece : step.at("single")) {
    if (Has(piece, "Sequence")) {
      ++sequences;
      continue;
    }
    const std::string name = Text(piece.at("SpecialToken"), "id");
    for (const Json& id : step.at("special_tokens").at(name).at("ids")) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() >= pipeline.special.size()) {
        return InvalidArgument("the id of \"{}\" names no token", name);
      }
      (sequences == 0 ? pipeline.prefix : pipeline.suffix).push_back(id.get<Token>());
    }
  }
  return sequences == 1 ? OkStatus() : Unsupported("a template without exactly one Sequence");
}

Status ReadPostProcessor(const Json& section, Pipeline& pipeline) {
  bool has_template = false;
  for (const Json* step : Steps(section, "processors")) {
    const std::string type = Text(*step, "type");
    if (type == "ByteLevel") continue;  // This step changes only offsets, which we do not report.
    if (type != "TemplateProcessing") return Unsupported(type);
    if (std::exchange(has_template, true)) return Unsupported("a second TemplateProcessing");
    RETURN_IF_ERROR(ReadTemplate(*step, pipeline));
  }
  return OkStatus();
}

// `previous` is the type of the step before, or empty for the first. Steps are accepted only in
// their usual order, because other orders cannot be decoded a token at a time.
Status ReadDecoderStep(const Json& step, const std::string& previous, Decoder& decoder) {
  const std::string type = Text(step, "type");
  const bool first = previous.empty();
  if (type == "ByteLevel" && first) {
    decoder.byte_level = true;
  } else if (type == "Replace" && first) {
    ASSIGN_OR_RETURN(const Replace replace, ReadReplace(step));
    if (replace.to != " ") return Unsupported("Replace with anything but a space");
    decoder.space_mark = replace.from;
  } else if (type == "Metaspace" && first) {
    ASSIGN_OR_RETURN(const MarkSpaces marks, ReadMetaspace(step));
    decoder.space_mark = marks.mark;
    decoder.first_token_drops_mark = marks.scheme != MarkSpaces::Scheme::kNever;
  } else if (type == "ByteFallback" &&
             (first || previous == "Replace" || previous == "Metaspace")) {
    decoder.byte_fallback = true;
  } else if (type == "Strip" && previous == "Fuse" && decoder.leading_spaces_dropped == 0) {
    if (Text(step, "content") != " " || step.at("stop") != 0) {
      return Unsupported("Strip of anything but leading spaces");
    }
    decoder.leading_spaces_dropped = step.at("start").get<int>();
  } else if (type != "Fuse") {
    return Unsupported(first ? type : fmt::format("{} after {}", type, previous));
  }
  return OkStatus();
}

Status ReadDecoder(const Json& section, Pipeline& pipeline) {
  if (section.is_null()) return Unsupported("a tokenizer without one");
  std::string previous;
  for (const Json* step : Steps(section, "decoders")) {
    RETURN_IF_ERROR(ReadDecoderStep(*step, previous, pipeline.decoder));
    previous = Text(*step, "type");
  }
  for (Token token = 0; token < std::ssize(pipeline.special); ++token) {
    pipeline.bytes.Add(pipeline.decoder.Bytes(pipeline.Spelling(token), /*first=*/false));
  }
  pipeline.bytes.ShrinkToFit();
  return OkStatus();
}

Status ReadSection(Json& document, const char* name,
                   absl::FunctionRef<Status(const Json&, Pipeline&)> read, Pipeline& pipeline) {
  try {
    return WithContext(read(document[name], pipeline), name);
  } catch (const Json::exception& error) {
    return InvalidArgument("{}: {}", name, error.what());
  }
}

}  // namespace

StatusOr<std::unique_ptr<Pipeline>> ReadPipeline(std::string_view json) {
  ModelTables tables;
  ASSIGN_OR_RETURN(Json document, ParseTokenizerJson(json, tables));
  auto pipeline = std::make_unique<Pipeline>();
  const auto read_model = [&](const Json& model, Pipeline& out) {
    return ReadModel(model, tables, out);
  };
  RETURN_IF_ERROR(ReadSection(document, "model", read_model, *pipeline));
  tables = {};
  // The order matters, because later sections use what earlier ones have read.
  for (const auto& [name, read] : {std::pair{"normalizer", &ReadNormalizer},
                                   {"pre_tokenizer", &ReadPreTokenizer},
                                   {"added_tokens", &ReadAddedTokens},
                                   {"post_processor", &ReadPostProcessor},
                                   {"decoder", &ReadDecoder}}) {
    RETURN_IF_ERROR(ReadSection(document, name, read, *pipeline));
  }
  return pipeline;
}

}  // namespace rekindle::tokenizing
