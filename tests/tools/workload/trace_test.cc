#include "tools/workload/trace.h"

#include <gtest/gtest.h>

#include <random>

#include "absl/strings/str_replace.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

constexpr char kHeader[] = "TIMESTAMP,ContextTokens,GeneratedTokens\n";

std::string SessionlessRow(int time_ms, int input, const std::string& ids) {
  return fmt::format(R"({{"timestamp":{},"input_length":{},"output_length":10,"hash_ids":[{}]}})"
                     "\n",
                     time_ms, input, ids);
}

std::string Summary(const std::string& text) {
  std::string summary;
  const Trace trace = Must(ParseTrace(text));
  for (const TraceRow& row : trace.rows) {
    summary += fmt::format("{} {} {} {};", absl::FormatDuration(row.time), row.input_tokens,
                           row.output_tokens, row.block_ids.size());
  }
  return summary;
}

TEST(Trace, ReadsCsvAsPeopleSaveIt) {
  for (const char* text : {
           "TIMESTAMP,ContextTokens,GeneratedTokens\n"
           "2023-11-16 23:59:59.7500000,374,44\n2023-11-17 00:00:01,396,109",
           "\xef\xbb\xbfgenerated_tokens, Note, Timestamp, CONTEXT TOKENS\r\n\r\n"
           "109,\"a, \"\"b\"\"\",2023-11-17T00:00:01Z,396.0\r\n,,,\r\n"
           "\"44\",c:\\d,2023-11-17 01:59:59.75+02:00, 374 ,\r\n",
           "2023-11-16 23:59:59.75,374,44\n2023-11-17 00:00:01,396,109\n"
           "TIMESTAMP,ContextTokens,GeneratedTokens\n",
           "Exported trace\r\rTIMESTAMP;ContextTokens;GeneratedTokens\r"
           "2023-11-16 23:59:59.75;374;44\r2023-11-17 00:00:01;396;109\r",
           "\tTIMESTAMP\tContextTokens\tGeneratedTokens\n"
           "0\t2023-11-16 23:59:59.75\t374\t44\n1\t2023-11-17 00:00:01\t396\t109\n",
       }) {
    EXPECT_EQ(Summary(text), "0 374 44 0;1.25s 396 109 0;") << text;
  }
}

TEST(Trace, ReadsJsonlAsPeopleSaveIt) {
  EXPECT_EQ(Summary("\xef\xbb\xbf" + SessionlessRow(2500, 600, "1,2") + "\r\n  \r\n" +
                    R"( {"Output_Length": 0, "extra": {}, "input_length": 7.0, "TIMESTAMP": 1e3})"),
            "0 7 1 0;1.5s 600 10 2;");
}

TEST(Trace, NamesTheBadLine) {
  const std::string jsonl = SessionlessRow(0, 5, "1") + "\r\n", csv = std::string(kHeader) + "\n";
  const std::pair<std::string, const char*> cases[] = {
      {jsonl + R"({"timestamp": 1, "input_le)", "line 3: each line must be one whole JSON object"},
      {jsonl + R"({"timestamp": 1, "input_length": 5})", "line 3: output_length is missing"},
      {jsonl + SessionlessRow(1, -5, ""), "line 3: input_length is -5"},
      {jsonl + SessionlessRow(1, 200, "1,2,3,4"),
       "line 3: hash_ids has 4 ids, but 200 tokens need 1"},
      {jsonl + SessionlessRow(1, 200, "null"), "line 3: hash_ids takes only"},
      {csv + "01/02/2024 10:00:00,5,5", "line 3: TIMESTAMP is \"01/02/2024 10:00:00\""},
      {csv + "01-02-03 10:00:00,5,5", "line 3: TIMESTAMP"},
      {csv + "2024-01-02 10:00:00,1.000,5", "line 3: ContextTokens is \"1.000\""},
      {csv + "2024-01-02 10:00:00,1,313,5", "line 3: it has 4 cells"},
      {csv + "2024-01-02 10:00:00,5", "line 3: GeneratedTokens is \"\""},
      {csv + "2024-01-02 10:00:00,5,5\n1970-01-01 00:00:00,5,5", "between lines 4 and 3"},
      {csv, "no requests"},
      {"", "no requests"},
      {"time,in,out\n1,2,3", "columns TIMESTAMP, ContextTokens"},
      {"\n```json\n" + jsonl, "line 2: it starts neither"},
      {std::string("\xff\xfeT\0", 4), "not UTF-8"},
  };
  for (const auto& [text, message] : cases) EXPECT_TRUE(FailsWith(ParseTrace(text), message));
}

TEST(Trace, ReadsEachSpellingOfATime) {
  for (const char* time :
       {"2023/11/16 18:15:46.5", "2023.11.16. 18:15:46,5", "16.11.2023 18:15:46,500",
        "16/11/2023 18:15:46.5", "16-11-23 18:15:46.5", "11/16/2023 6:15:46.5 PM",
        "11/16/23, 6:15:46.5\u202fpm", "16-Nov-23 18:15:46.5", "Nov 16, 2023 06:15:46.5 PM",
        "Thursday, November 16, 2023 18:15:46.5", "Thu, 16 Nov 2023 18:15:46.5 GMT",
        "2023-11-16 18:15:46.5 UTC", "2023-11-17 12:15:46.5 AM +06:00",
        "2023-11-16T13:15:46.5-0500", "1700158546.5", "1700158546500", "1700158546500000",
        "1700158546500000000"}) {
    const std::string text = fmt::format("{}2023-11-16 18:15:45,1,2\n\"{}\",3,4\n", kHeader, time);
    EXPECT_EQ(Summary(text), "0 1 2 0;1.5s 3 4 0;") << time;
  }
}

TEST(Trace, OneDateSettlesTheOrderOfDayAndMonthForAll) {
  const auto summary = [](const char* first, const char* second) {
    return Summary(fmt::format("{}{} 0:00:00,1,1\n{} 0:00:00,2,2\n", kHeader, first, second));
  };
  EXPECT_EQ(summary("12/05/2024", "13/05/2024"), "0 1 1 0;24h 2 2 0;");
  EXPECT_EQ(summary("5/12/2024", "5/13/2024"), "0 1 1 0;24h 2 2 0;");
  EXPECT_EQ(summary("01.05.2024", "02.05.2024"), "0 1 1 0;24h 2 2 0;");
}

TEST(Trace, ReadsEachSpellingOfACount) {
  for (const char* count : {"1.313E+03", "1313.00", "\"1,313\"", "\"1,313.0\"", "1'313"}) {
    EXPECT_EQ(Summary(fmt::format("{}1700158546,{},4", kHeader, count)), "0 1313 4 0;") << count;
  }
  for (const char* count : {"1,313E+03", "1313,0", "1\u00a0313", "1\u202f313,00"}) {
    EXPECT_EQ(
        Summary(fmt::format("TIMESTAMP;ContextTokens;GeneratedTokens\n1700158546;{};4", count)),
        "0 1313 4 0;")
        << count;
  }
}

TEST(Trace, SkipsTitlesAndTotalsAndJoinsTheLinesOfACell) {
  EXPECT_EQ(Summary("Exported,by,the team,today\n#,Note,TIMESTAMP,ContextTokens,GeneratedTokens\n"
                    "1,\"two\n\n\"\"lines\"\"\",2023-11-16 18:15:45,1,2\n"
                    "# A comment, with a comma\n2,,2023-11-16 18:15:46,3,4\nTotal,,,4,6\n"),
            "0 1 2 0;1s 3 4 0;");
}

TEST(Trace, ReadsAJsonArrayAndObjectsOfSeveralLines) {
  const std::string first =
      R"({"timestamp": 0, "input_length": 5, "output_length": 1, "a": "}\"{"})";
  const std::string second =
      "{\n \"timestamp\": 500,\n \"input_length\": 6,\n \"output_length\": 2,\n \"hash_ids\": [\n "
      "7.0\n ]\n}";
  for (const std::string& text : {fmt::format("[{},{}]", first, second),
                                  fmt::format("[\r\n {},\r\n {}\r\n]\r\n", first, second),
                                  fmt::format("// Exported\n{},\n{}\n", first, second)}) {
    EXPECT_EQ(Summary(text), "0 5 1 0;500ms 6 2 1;") << text;
  }
}

TEST(Trace, NamesWhatASpreadsheetLostOrLeftInDoubt) {
  const std::string csv = std::string(kHeader) + "2023-11-16 18:15:45,1,2\n";
  const std::pair<std::string, const char*> cases[] = {
      {csv + "01/02/2024 10:00:00,5,5\n02/02/2024 10:00:00,5,5",
       "the day or the month comes first"},
      {csv + "13/01/2024 10:00:00,5,5\n01/14/2024 10:00:00,5,5",
       "the day first on line 3, and the month first on line 4"},
      {csv + "11/16/2023 18:15,5,5", "which has no seconds"},
      {csv + "15:46.7,5,5", "which has no date"},
      {csv + "2023-11-16,5,5", "not a date with a time of day"},
      {csv + "45246.76096,5,5", "may count days"},
      {csv + "1.70016E+12,5,5", "line 3: TIMESTAMP is \"1.70016E+12\""},
      {csv + "2023-02-30 10:00:00,5,5", "not a date"},
      {csv + "2023-11-16 10:00:00 EST,5,5", "unknown time or zone"},
      {csv + "#VALUE!,5,5", "line 3: TIMESTAMP is \"#VALUE!\""},
      {csv + "########,5,5", "line 3: TIMESTAMP is \"########\""},
      {csv + "1700158546,3.745E+02,5", "not a count of tokens"},
      {csv + "1700158546,1E+30,5", "not a count of tokens"},
      {csv + "1700158546,NaN,5", "not a count of tokens"},
      {csv + "1700158546,\"13,13\",5", "not a count of tokens"},
      {csv + "1700158546,1.313,5", "may have decimals or thousands"},
      {csv + "\"1700158546,5,5\n1700158547,5,5", "line 3: a quote is never closed"},
      {"Title\nTIMESTAMP;ContextTokens\n", "line 2: the header is missing GeneratedTokens"},
      {"TIMESTAMP,ContextTokens,GeneratedTokens,Timestamp\n", "the header has TIMESTAMP twice"},
      {"PK\x03\x04", "it is a workbook"},
      {"[\n" + SessionlessRow(0, 5, "1") + "," + SessionlessRow(1, -5, ""),
       "line 3: input_length is -5"},
      {"[\n" + SessionlessRow(0, 5, "1"), "line 2: the JSON array is never closed"},
      {"[[0, 5, 1]]", "line 1: each line must be one whole JSON object"},
      {R"({"timestamp": NaN})", "invalid literal"},
      {SessionlessRow(0, 5, "1.5"), "hash_ids takes only"},
  };
  for (const auto& [text, message] : cases) EXPECT_TRUE(FailsWith(ParseTrace(text), message));
}

// Writes random requests in a random locale's spelling. A file may be refused only if all its dates
// fit both orders of day and month, and none may be read as other requests.
TEST(Trace, ASpellingNeverChangesTheRequests) {
  const std::vector<std::string> dates = {"%Y-%m-%d", "%Y/%m/%d",  "%d.%m.%Y",
                                          "%d %b %Y", "%B %d, %Y", "%d/%m/%Y",
                                          "%m/%d/%Y", "%m/%d/%y",  "%d-%m-%Y"};
  constexpr size_t kFirstAmbiguous = 5;
  int refused = 0;
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const size_t date = random() % dates.size();
    const std::string format = dates[date] + (random() % 2 ? " %H:%M:%E3S" : " %I:%M:%E3S %p");
    const char separator = ",;\t"[random() % 3];
    const std::string point = separator == ';' ? "," : ".";
    std::string plain = kHeader;
    std::string spelled = absl::StrReplaceAll(kHeader, {{",", std::string(1, separator)}});
    absl::Time time = absl::FromUnixSeconds(1'700'000'000 + random() % 100'000'000);
    bool shows_order = false;
    for (int row = 0; row < 6; ++row, time += absl::Milliseconds(random() % 50'000'000)) {
      const unsigned count = random() % 200'000;
      const std::string count_text = absl::StrReplaceAll(
          random() % 2 ? fmt::format("{:.5E}", 1.0 * count) : fmt::format("{}.0", count),
          {{".", point}});
      plain += fmt::format("{},{},7\n", absl::FormatTime(time, absl::UTCTimeZone()), count);
      spelled +=
          fmt::format("\"{0}\"{2}{1}{2}7\r\n", absl::FormatTime(format, time, absl::UTCTimeZone()),
                      count_text, separator);
      shows_order |= absl::ToCivilDay(time, absl::UTCTimeZone()).day() > 12;
    }
    if (const StatusOr<Trace> trace = ParseTrace(spelled); trace.ok()) {
      EXPECT_EQ(Summary(spelled), Summary(plain)) << spelled;
    } else {
      ++refused;
      EXPECT_TRUE(date >= kFirstAmbiguous && !shows_order) << spelled;
      EXPECT_TRUE(FailsWith(trace, "the day or the month comes first"));
    }
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace rekindle
