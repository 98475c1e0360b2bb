// Reads traces in Azure's CSV format, including those that a spreadsheet has saved again.
#include <algorithm>
#include <array>
#include <boost/tokenizer.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "tools/workload/cell_values.h"
#include "tools/workload/trace_formats.h"

namespace rekindle {
namespace {

enum Column { kTime, kInput, kOutput };
constexpr std::array<const char*, 3> kColumnNames = {"TIMESTAMP", "ContextTokens",
                                                     "GeneratedTokens"};

// What the header says about the file's columns.
struct Layout {
  char separator = ',';
  std::vector<std::string> header;
  std::array<size_t, kColumnNames.size()> columns{};
  int line = 0;
  // The names in kColumnNames that the header lacks, and those that it has more than once.
  std::vector<std::string> missing{};
  std::vector<std::string> repeated{};
};

// Whether a quoted cell is open after `line`, given whether one was before it.
bool EndsInQuotes(std::string_view line, bool in_quotes) {
  char before = ',';
  for (const char byte : line) {
    // Within a cell that is not quoted, a quote is only text.
    if (byte == '"' && (in_quotes || std::string_view(",;\t|\"").find(before) != line.npos)) {
      in_quotes = !in_quotes;
    }
    before = byte;
  }
  return in_quotes;
}

// Joins the lines that a quoted cell runs across.
StatusOr<std::vector<TraceLine>> Records(std::span<const TraceLine> lines) {
  std::vector<TraceLine> records;
  bool in_quotes = false;
  for (const TraceLine& line : lines) {
    if (!in_quotes) records.push_back(line);
    records.back().text = {records.back().text.data(), line.text.data() + line.text.size()};
    in_quotes = EndsInQuotes(line.text, in_quotes);
  }
  if (!in_quotes) return records;
  return InvalidArgument("line {}: a quote is never closed", records.back().number);
}

// Returns the cells trimmed, and without the empty ones at the end.
std::vector<std::string> Cells(std::string_view line, char separator) {
  using Separator = boost::escaped_list_separator<char>;
  const boost::tokenizer<Separator, std::string_view::const_iterator> tokens(
      line, Separator(/*escape=*/"", std::string(1, separator), /*quote=*/"\""));
  std::vector<std::string> cells(tokens.begin(), tokens.end());
  for (std::string& cell : cells) absl::StripAsciiWhitespace(&cell);
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

// Reduces a name to lower-case letters and digits, so that "Context Tokens" matches
// "context_tokens".
std::string Letters(std::string name) {
  std::erase_if(name, [](unsigned char byte) { return !absl::ascii_isalnum(byte); });
  return absl::AsciiStrToLower(name);
}

Layout AsHeader(const TraceLine& line, char separator) {
  Layout layout = {
      .separator = separator, .header = Cells(line.text, separator), .line = line.number};
  std::vector<std::string> names;
  for (const std::string& cell : layout.header) names.push_back(Letters(cell));
  for (size_t i = 0; i < kColumnNames.size(); ++i) {
    const std::string name = Letters(kColumnNames[i]);
    layout.columns[i] = std::ranges::find(names, name) - names.begin();
    const auto count = std::ranges::count(names, name);
    if (count != 1) (count == 0 ? layout.missing : layout.repeated).emplace_back(kColumnNames[i]);
  }
  return layout;
}

StatusOr<Layout> FindHeader(std::span<const TraceLine> records) {
  Layout nearest = AsHeader(records.front(), ',');
  for (size_t i = 0; i < records.size() && !nearest.missing.empty(); ++i) {
    for (const char separator : {',', ';', '\t', '|'}) {
      Layout layout = AsHeader(records[i], separator);
      if (layout.missing.size() < nearest.missing.size()) nearest = std::move(layout);
    }
  }
  constexpr char kWanted[] = "the columns TIMESTAMP, ContextTokens and GeneratedTokens";
  if (nearest.missing.size() == kColumnNames.size()) {
    return InvalidArgument(
        "line {}: it starts neither JSONL in Mooncake's format nor CSV with {}: \"{:.40}\"",
        nearest.line, kWanted, records.front().text);
  }
  if (!nearest.missing.empty()) {
    return InvalidArgument("line {}: the header is missing {}; a CSV trace needs {}", nearest.line,
                           absl::StrJoin(nearest.missing, " and "), kWanted);
  }
  if (nearest.repeated.empty()) return nearest;
  return InvalidArgument("line {}: the header has {} twice", nearest.line, nearest.repeated[0]);
}

// Whether the row is a title above the header, or a row of totals. Requests stand above the header
// too if the whole file was sorted, but a title has no counts.
bool IsAnnotation(const std::vector<std::string>& cells, int line, const Layout& layout) {
  const auto cell = [&](Column column) {
    return layout.columns[column] < cells.size() ? cells[layout.columns[column]] : "";
  };
  const auto has_count = [&](Column column) {
    return ParseCountCell(cell(column), layout.separator).ok();
  };
  if (line < layout.line) {
    return cells.size() < kColumnNames.size() || (!has_count(kInput) && !has_count(kOutput));
  }
  const std::string label = Letters(cell(kTime).empty() ? cells[0] : cell(kTime));
  return label == "total" || label == "totals" || label == "grandtotal" || label == "sum";
}

Status BadCell(int line, Column column, const std::string& cell, std::string_view problem) {
  return InvalidArgument("line {}: {} is \"{:.40}\"{}", line, kColumnNames[column], cell, problem);
}

// Finds out, from all of a file's dates, whether the day or the month comes first.
class DateOrder {
 public:
  Status Add(const CellTime& time, const std::string& cell, int line) {
    if (time.day_first == time.month_first) return OkStatus();
    if (time.day_first && time.month_first) {
      if (doubt_.ok() && !time.has_dots) {
        doubt_ = BadCell(line, kTime, cell,
                         ", and no date in the file shows whether the day or the month comes "
                         "first; write the dates like 2023-11-16");
      }
      return OkStatus();
    }
    (time.day_first ? day_first_line_ : month_first_line_) = line;
    if (day_first_line_ == 0 || month_first_line_ == 0) return OkStatus();
    return InvalidArgument(
        "TIMESTAMP has the day first on line {}, and the month first on line {}; write the dates "
        "like 2023-11-16",
        day_first_line_, month_first_line_);
  }

  StatusOr<bool> IsMonthFirst() const {
    if (day_first_line_ == 0 && month_first_line_ == 0) RETURN_IF_ERROR(doubt_);
    return month_first_line_ != 0;
  }

 private:
  int day_first_line_ = 0;  // A line whose date can only be read that way, or 0.
  int month_first_line_ = 0;
  Status doubt_;  // The error for the first date that can be read in both ways.
};

// Parses all of a row but its time, whose meaning may depend on the other rows.
StatusOr<TraceFileRow> ParseCounts(const std::vector<std::string>& cells, int line,
                                   const Layout& layout) {
  TraceFileRow row;
  row.line = line;
  for (const Column column : {kInput, kOutput}) {
    const std::string& cell = cells[layout.columns[column]];
    const StatusOr<int> count = ParseCountCell(cell, layout.separator);
    if (!count.ok()) return BadCell(line, column, cell, Message(count.status()));
    (column == kInput ? row.input_tokens : row.output_tokens) = *count;
  }
  return row;
}

}  // namespace

StatusOr<std::vector<TraceFileRow>> ParseAzureRows(std::span<const TraceLine> lines) {
  ASSIGN_OR_RETURN(const std::vector<TraceLine> records, Records(lines));
  ASSIGN_OR_RETURN(const Layout layout, FindHeader(records));
  std::vector<TraceFileRow> rows;
  std::vector<CellTime> times;
  DateOrder order;
  for (const auto& [line, text] : records) {
    std::vector<std::string> cells = Cells(text, layout.separator);
    // Files joined end to end repeat the header.
    if (cells.empty() || cells == layout.header || IsAnnotation(cells, line, layout)) continue;
    if (cells.size() > layout.header.size()) {
      return InvalidArgument("line {}: it has {} cells, and the header {}", line, cells.size(),
                             layout.header.size());
    }
    cells.resize(layout.header.size());
    const std::string& time_cell = cells[layout.columns[kTime]];
    const StatusOr<CellTime> time = ParseTimeCell(time_cell);
    if (!time.ok()) return BadCell(line, kTime, time_cell, Message(time.status()));
    RETURN_IF_ERROR(order.Add(*time, time_cell, line));
    times.push_back(*time);
    ASSIGN_OR_RETURN(rows.emplace_back(), ParseCounts(cells, line, layout));
  }
  ASSIGN_OR_RETURN(const bool is_month_first, order.IsMonthFirst());
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i].time = (is_month_first ? times[i].month_first : times[i].day_first).value();
  }
  return rows;
}

}  // namespace rekindle
