#include "tools/workload/trace.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "core/base/file.h"
#include "tools/workload/prompt.h"
#include "tools/workload/trace_formats.h"

namespace rekindle {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kBlanks = " \t";
// Bursts that are further apart than this are taken to be real, and not the result of rounding.
constexpr absl::Duration kLongestRounding = absl::Seconds(5);
// A longer pause means that a time is wrong, or is in another unit.
constexpr absl::Duration kLongestPause = absl::Hours(14 * 24);

// A row whose first cell is a spreadsheet's error, such as #N/A or #####, is not a comment. Nor is
// a header whose first column is named "#".
bool IsComment(std::string_view line) {
  if (!line.starts_with('#')) return line.starts_with("//");
  const size_t cell_end = line.find_first_not_of("#/0!?ABCDEFGHIJKLMNOPQRSTUVWXYZ");
  return cell_end == std::string_view::npos || cell_end != line.find_first_of(",;\t|");
}

// Returns the lines that are neither blank nor comments.
std::vector<TraceLine> SplitLines(std::string_view text) {
  std::vector<TraceLine> lines;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line(text.begin(), std::ranges::find_first_of(text, std::string_view("\r\n")));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
    if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
    const size_t first = line.find_first_not_of(kBlanks);
    if (first != std::string_view::npos && !IsComment(line.substr(first))) {
      lines.push_back({number, line});
    }
  }
  return lines;
}

// Finds the turn that each row continues. Rows come in order of time.
class TurnLinker {
 public:
  explicit TurnLinker(const std::vector<TraceFileRow>& rows) : common_(std::ssize(rows) / 20) {
    for (const TraceFileRow& row : rows) {
      for (const uint64_t block : row.block_ids) ++uses_[block];
    }
  }

  void Link(std::vector<TraceRow>& rows, std::optional<uint64_t> session) {
    const int index = static_cast<int>(rows.size()) - 1;
    TraceRow& row = rows.back();
    if (session) {
      row.family = *session;
      row.previous_turn =
          std::exchange(last_of_session_.try_emplace(*session, -1).first->second, index);
      return;
    }
    row.previous_turn = TakeContinuedRow(rows, row);
    row.family = row.previous_turn >= 0 ? rows[row.previous_turn].family
                                        : FirstOwnBlock(row).value_or(MixBits(0, index));
    // A row with one full block cannot be recognised later, because a system prompt may put that
    // block into every request.
    const int full_blocks = row.input_tokens / kTraceBlockTokens;
    if (full_blocks >= 2 && !row.block_ids.empty())
      ends_at_[row.block_ids[full_blocks - 1]] = index;
  }

 private:
  // Returns the row's first block after any system prompt. All branches of one conversation have
  // that block in common.
  std::optional<uint64_t> FirstOwnBlock(const TraceRow& row) const {
    for (size_t i = 1; i < row.block_ids.size(); ++i) {
      if (uses_.at(row.block_ids[i]) <= common_) return row.block_ids[i];
    }
    return std::nullopt;
  }

  // Returns the row that `row` continues, or -1. A turn holds all the full blocks of the one
  // before, and is long enough to hold that one's answer too.
  int TakeContinuedRow(const std::vector<TraceRow>& rows, const TraceRow& row) {
    for (auto block = row.block_ids.rbegin(); block != row.block_ids.rend(); ++block) {
      const auto found = ends_at_.find(*block);
      if (found == ends_at_.end()) continue;
      const TraceRow& earlier = rows[found->second];
      if (row.input_tokens < earlier.input_tokens + earlier.output_tokens) continue;
      return ends_at_.extract(found).mapped();
    }
    return -1;
  }

  const int64_t common_;  // A block in more rows than this belongs to no one conversation.
  absl::flat_hash_map<uint64_t, int> uses_;
  absl::flat_hash_map<uint64_t, int> last_of_session_;
  // Maps a last full block to its row, until that row is continued.
  absl::flat_hash_map<uint64_t, int> ends_at_;
};

// Returns the usual gap between distinct times if most rows share their time with another, and
// otherwise zero.
absl::Duration BurstPeriod(const std::vector<TraceRow>& rows) {
  std::vector<absl::Duration> gaps;
  for (size_t i = 1; i < rows.size(); ++i) {
    if (rows[i].time > rows[i - 1].time) gaps.push_back(rows[i].time - rows[i - 1].time);
  }
  if (gaps.size() < 2 || 2 * gaps.size() >= rows.size()) return absl::ZeroDuration();
  std::sort(gaps.begin(), gaps.end());
  const absl::Duration median = gaps[gaps.size() / 2];
  return median <= kLongestRounding ? median : absl::ZeroDuration();
}

}  // namespace

StatusOr<std::vector<TraceFileRow>> ParseRows(std::string_view text) {
  if (text.starts_with("PK\x03\x04") || text.starts_with("\xd0\xcf\x11\xe0")) {
    return InvalidArgument("it is a workbook or a ZIP archive; save it as CSV in UTF-8");
  }
  if (text.find('\0') != std::string_view::npos) {
    return InvalidArgument("it is not UTF-8 text; unpack it, or save it again as UTF-8");
  }
  const std::vector<TraceLine> lines = SplitLines(text);
  if (lines.empty()) return std::vector<TraceFileRow>();
  const char first = lines[0].text[lines[0].text.find_first_not_of(kBlanks)];
  return first == '{' || first == '[' ? ParseMooncakeRows(lines) : ParseAzureRows(lines);
}

StatusOr<Trace> ParseTrace(std::string_view text) {
  ASSIGN_OR_RETURN(std::vector<TraceFileRow> rows, ParseRows(text));
  if (rows.empty()) return InvalidArgument("it has no requests");
  // Rows are sorted by every field, so that their order in the file makes no difference.
  const auto key = [](const TraceFileRow& row) {
    return std::tie(row.time, row.input_tokens, row.output_tokens, row.block_ids, row.session,
                    row.calls_tool);
  };
  std::sort(rows.begin(), rows.end(),
            [&](const auto& a, const auto& b) { return key(a) < key(b); });

  for (size_t i = 1; i < rows.size(); ++i) {
    if (rows[i].time - rows[i - 1].time <= kLongestPause) continue;
    return InvalidArgument(
        "nothing happens for over 14 days between lines {} and {}; check their times",
        rows[i - 1].line, rows[i].line);
  }

  Trace trace;
  TurnLinker linker(rows);
  for (TraceFileRow& row : rows) {
    trace.rows.push_back({.time = row.time - rows[0].time,
                          .input_tokens = std::max(row.input_tokens, 1),
                          .output_tokens = std::max(row.output_tokens, 1),
                          .block_ids = std::move(row.block_ids),
                          .calls_tool = row.calls_tool});
    linker.Link(trace.rows, row.session);
    trace.names_sessions |= row.session.has_value();
  }
  trace.burst_period = BurstPeriod(trace.rows);
  const absl::Duration last = trace.rows.back().time;
  const absl::Duration mean_gap = last / std::max<int64_t>(std::ssize(rows) - 1, 1);
  trace.span = last + std::max({trace.burst_period, mean_gap, absl::Milliseconds(1)});
  return trace;
}

StatusOr<Trace> ReadTrace(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  StatusOr<Trace> trace = ParseTrace(text);
  if (!trace.ok()) return WithContext(trace.status(), path.native());
  trace->name = path.filename();
  return trace;
}

}  // namespace rekindle
