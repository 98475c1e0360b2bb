// Reads traces in Mooncake's JSONL format, including the same objects as a JSON array.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "tools/workload/prompt.h"
#include "tools/workload/trace.h"
#include "tools/workload/trace_formats.h"

namespace rekindle {
namespace {

using Json = nlohmann::json;

constexpr char kWholeObject[] = "each line must be one whole JSON object";

// Returns null if the field is absent. Names match in either case.
const Json& Field(const Json& object, std::string_view name) {
  static const Json absent;
  for (auto field = object.begin(); field != object.end(); ++field) {
    if (absl::AsciiStrToLower(field.key()) == name) return *field;
  }
  return absent;
}

StatusOr<double> Number(const Json& object, std::string_view name) {
  const Json& value = Field(object, name);
  if (value.is_null()) return InvalidArgument("{} is missing", name);
  if (!value.is_number()) return InvalidArgument("{} must be a number, without quotes", name);
  return value.get<double>();
}

StatusOr<int> Length(const Json& object, std::string_view name) {
  ASSIGN_OR_RETURN(const double length, Number(object, name));
  if (length < 0 || length > kMaxTraceTokens || length != std::floor(length)) {
    return InvalidArgument("{} is {}, not a count of tokens", name, length);
  }
  return static_cast<int>(length);
}

StatusOr<uint64_t> Id(const Json& value, std::string_view name) {
  if (value.is_number_integer()) return value.get<uint64_t>();
  if (value.is_number_float()) {  // Data frames write 12.0. Beyond 2^53, digits have been lost.
    const double id = value.get<double>();
    if (id == std::floor(id) && std::abs(id) < 0x1p53) {
      return static_cast<uint64_t>(static_cast<int64_t>(id));
    }
  }
  if (!value.is_string()) return InvalidArgument("{} takes only whole numbers or strings", name);
  uint64_t id = 0;
  for (const unsigned char byte : value.get_ref<const std::string&>()) id = MixBits(id, byte);
  return id;
}

StatusOr<std::vector<uint64_t>> BlockIds(const Json& list, int input_tokens) {
  if (!list.is_null() && !list.is_array()) return InvalidArgument("hash_ids must be a list");
  const size_t full = input_tokens / kTraceBlockTokens;
  const size_t begun = (input_tokens + kTraceBlockTokens - 1) / kTraceBlockTokens;
  if (!list.empty() && list.size() != full && list.size() != begun) {
    return InvalidArgument("hash_ids has {} ids, but {} tokens need {}, one for each {}",
                           list.size(), input_tokens, begun, kTraceBlockTokens);
  }
  std::vector<uint64_t> ids;
  for (const Json& id : list) {
    ASSIGN_OR_RETURN(ids.emplace_back(), Id(id, "hash_ids"));
  }
  return ids;
}

// Cuts text into its outermost objects, which may follow each other or be the items of one array,
// and may each span several lines.
class ObjectSplitter {
 public:
  Status Add(const TraceLine& line) {
    for (const char& byte : line.text) {
      if (depth_ > 0) {
        Continue(byte);
      } else if (byte == '{') {
        objects_.push_back({line.number, {&byte, 1}});
        depth_ = 1;
      } else if (byte == (in_array_ ? ']' : '[')) {
        in_array_ = !in_array_;
      } else if (byte != ',' && byte != ' ' && byte != '\t') {
        return InvalidArgument("line {}: {}, but it has \"{:.40}\"", line.number, kWholeObject,
                               line.text.substr(&byte - line.text.data()));
      }
    }
    return OkStatus();
  }

  // The last object may be unfinished.
  const std::vector<TraceLine>& objects() const { return objects_; }
  bool in_array() const { return in_array_; }

 private:
  void Continue(const char& byte) {
    objects_.back().text = {objects_.back().text.data(), &byte + 1};
    if (std::exchange(is_escaped_, false)) return;
    if (byte == '"') in_string_ = !in_string_;
    if (in_string_) {
      is_escaped_ = byte == '\\';
    } else {
      depth_ += (byte == '{') - (byte == '}');
    }
  }

  std::vector<TraceLine> objects_;
  int64_t depth_ = 0;
  bool in_array_ = false;
  bool in_string_ = false;
  bool is_escaped_ = false;
};

StatusOr<Json> ParseObject(std::string_view text) {
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    // The message's part before " - " is dropped, because it counts lines from the object's start
    // and not from the file's.
    const std::string_view reason = error.what();
    const size_t dash = reason.find(" - ");
    return InvalidArgument("{} ({:.120})", kWholeObject,
                           dash == reason.npos ? reason : reason.substr(dash + 3));
  }
}

StatusOr<TraceFileRow> ParseRow(std::string_view text) {
  ASSIGN_OR_RETURN(const Json object, ParseObject(text));
  TraceFileRow row;
  ASSIGN_OR_RETURN(const double time_ms, Number(object, "timestamp"));
  if (std::abs(time_ms) > 1e14) {
    return InvalidArgument("timestamp is {}, too large to be in milliseconds", time_ms);
  }
  row.time = absl::Milliseconds(time_ms);
  ASSIGN_OR_RETURN(row.input_tokens, Length(object, "input_length"));
  ASSIGN_OR_RETURN(row.output_tokens, Length(object, "output_length"));
  ASSIGN_OR_RETURN(row.block_ids, BlockIds(Field(object, "hash_ids"), row.input_tokens));
  if (const Json& session = Field(object, "session_id"); !session.is_null() && session != "") {
    ASSIGN_OR_RETURN(row.session, Id(session, "session_id"));
  }
  const Json& stop = Field(object, "stop");
  row.calls_tool = stop == "tool_use" || stop == "tool_calls";
  return row;
}

}  // namespace

StatusOr<std::vector<TraceFileRow>> ParseMooncakeRows(std::span<const TraceLine> lines) {
  ObjectSplitter splitter;
  Status between_objects;
  for (size_t i = 0; i < lines.size() && between_objects.ok(); ++i) {
    between_objects = splitter.Add(lines[i]);
  }
  std::vector<TraceFileRow> rows;
  for (const TraceLine& line : splitter.objects()) {
    StatusOr<TraceFileRow> row = ParseRow(line.text);
    if (!row.ok()) return WithContext(row.status(), fmt::format("line {}", line.number));
    rows.emplace_back(*std::move(row)).line = line.number;
  }
  RETURN_IF_ERROR(between_objects);  // This comes last, because a broken object may be its cause.
  if (!splitter.in_array()) return rows;
  return InvalidArgument("line {}: the JSON array is never closed", lines.back().number);
}

}  // namespace rekindle
