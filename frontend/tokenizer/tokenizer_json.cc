#include "frontend/tokenizer/tokenizer_json.h"

#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>

#include "frontend/tokenizer/vocabulary.h"

namespace rekindle::tokenizing {
namespace {

using Json = nlohmann::json;
using Event = Json::parse_event_t;

constexpr int kMaxDepth = 32;  // This bounds the recursion that reads nested `Sequence` steps.
constexpr size_t kMaxFileBytes = size_t{1} << 30;
constexpr int kEntryDepth = 3;  // A table's entries lie within the root, `model` and the table.

// The JSON parser's callback. The parser leaves out each value for which it returns false.
class TableCollector {
 public:
  explicit TableCollector(ModelTables& tables) : tables_(tables) {}

  bool operator()(int depth, Event event, const Json& value) {
    too_deep_ |= depth > kMaxDepth;
    if (depth < kEntryDepth) {
      if (event == Event::key) EnterKey(depth, value.get_ref<const std::string&>());
      return true;
    }
    if (table_ == Table::kVocab) return OnVocab(event, value);
    if (table_ == Table::kMerges) return OnMerges(depth, event, value);
    return true;
  }

  bool too_deep() const { return too_deep_; }

 private:
  enum class Table { kNone, kVocab, kMerges };

  void EnterKey(int depth, const std::string& key) {
    if (depth == 1) in_model_ = key == "model";
    table_ = Table::kNone;
    if (depth == 2 && in_model_ && key == "vocab") table_ = Table::kVocab;
    if (depth == 2 && in_model_ && key == "merges") table_ = Table::kMerges;
  }

  bool OnVocab(Event event, const Json& value) {
    const bool awaits_id = tables_.spellings.size() > std::ssize(tables_.ids);
    if (event == Event::key) {
      tables_.spellings.Add(value.get_ref<const std::string&>());
    } else if (awaits_id && value.is_number_unsigned() && value.get<uint64_t>() <= kMaxToken) {
      tables_.ids.push_back(value.get<Token>());
    } else if (tables_.status.ok()) {
      tables_.status = InvalidArgument("vocab entry {} is not a token with an id from 0 to {}",
                                       tables_.ids.size() + 1, kMaxToken);
    }
    return false;
  }

  // A merge is "left right" or ["left", "right"].
  bool OnMerges(int depth, Event event, const Json& value) {
    if (depth == kEntryDepth && event == Event::array_start) return true;
    if (event == Event::value && value.is_string()) {
      const std::string_view text = value.get_ref<const std::string&>();
      if (depth > kEntryDepth) {
        tables_.merges.Add(text);
        return false;
      }
      if (text.starts_with("#version")) return false;
      AddWords(text);
    }
    ++merge_count_;
    if (tables_.merges.size() != 2 * merge_count_ && tables_.status.ok()) {
      tables_.status = InvalidArgument("merges entry {} is not two tokens", merge_count_);
    }
    return false;
  }

  void AddWords(std::string_view text) {
    for (size_t space = text.find(' '); space != std::string_view::npos; space = text.find(' ')) {
      tables_.merges.Add(text.substr(0, space));
      text.remove_prefix(space + 1);
    }
    tables_.merges.Add(text);
  }

  ModelTables& tables_;
  bool in_model_ = false;
  Table table_ = Table::kNone;
  int merge_count_ = 0;
  bool too_deep_ = false;
};

}  // namespace

StatusOr<Json> ParseTokenizerJson(std::string_view json, ModelTables& tables) {
  if (json.size() > kMaxFileBytes) return InvalidArgument("the file is larger than 1 GiB");
  TableCollector collector(tables);
  try {
    Json document = Json::parse(json, std::ref(collector));
    if (collector.too_deep()) return InvalidArgument("JSON nests deeper than {} levels", kMaxDepth);
    if (!document.is_object()) return InvalidArgument("not a JSON object");
    return document;
  } catch (const Json::exception& error) {
    return InvalidArgument("not valid JSON: {}", error.what());
  }
}

}  // namespace rekindle::tokenizing
