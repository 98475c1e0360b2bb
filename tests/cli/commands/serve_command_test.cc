#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sstream>

#include "cli/commands/commands.h"
#include "core/base/file.h"
#include "tests/support/environment.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::MatchesRegex;
using Words = std::vector<std::string>;

class ServeCommandTest : public testing::Test {
 protected:
  int ExitCode(const Words& words) {
    const auto serve = [this](const ServeSettings& settings) {
      served_ = settings;
      return outcome_;
    };
    std::ostringstream out;
    std::ostringstream errors;
    const int exit_code = RunCommandLine({ServeCommand(serve)}, words, out, errors);
    out_ = out.str();
    errors_ = errors.str();
    return exit_code;
  }

  ServeSettings Serve(Words words) {
    words.insert(words.begin(), "serve");
    EXPECT_EQ(ExitCode(words), 0) << errors_;
    return served_;
  }

  std::string Refusal(const Words& words) {
    EXPECT_EQ(ExitCode(words), 2);
    EXPECT_THAT(errors_, MatchesRegex("rekindle: [^\n]+\n"));
    return errors_;
  }

  std::string Config(std::string_view text) {
    WriteFile(folder_.path() / "c.yaml", text);
    return folder_.path() / "c.yaml";
  }

  TempFolder folder_;
  ScopedVariable home_{"HOME", "/home/user"};
  ScopedVariable cache_{"XDG_CACHE_HOME", nullptr};
  ScopedVariable default_model_{"REKINDLE_DEFAULT_MODEL", nullptr};
  Status outcome_;
  ServeSettings served_;
  std::string out_;
  std::string errors_;
};

TEST_F(ServeCommandTest, EveryFlagReachesItsSetting) {
  const ServeSettings settings = Serve({"a/b",
                                        "--revision=v2",
                                        "--pool=chat",
                                        "--host=::",
                                        "--port",
                                        "1",
                                        "--metrics-port=2",
                                        "--drain-timeout=3s",
                                        "--device=cuda",
                                        "--engines=4",
                                        "--threads=5",
                                        "--max-model-len=6",
                                        "--max-num-seqs=7",
                                        "--max-queue=8",
                                        "--max-batch-tokens=9",
                                        "--slo-itl=10ms",
                                        "--device-cache=11Mi",
                                        "--host-cache=12GB",
                                        "--nvme-cache=13Gi",
                                        "--nvme-dir=~/kv",
                                        "--nvme-dir",
                                        "/mnt/a, b",
                                        "--served-model-name",
                                        "x",
                                        "y"});
  EXPECT_EQ(settings.model, "a/b");
  EXPECT_EQ(settings.revision, "v2");
  EXPECT_EQ(settings.pool, "chat");
  EXPECT_EQ(settings.host, "::");
  EXPECT_EQ(settings.port, 1);
  EXPECT_EQ(settings.metrics_port, 2);
  EXPECT_EQ(settings.drain_timeout, absl::Seconds(3));
  EXPECT_EQ(settings.device, DeviceChoice::kCuda);
  EXPECT_EQ(settings.engines, 4);
  EXPECT_EQ(settings.threads, 5);
  EXPECT_EQ(settings.max_model_len, 6);
  EXPECT_EQ(settings.max_num_seqs, 7);
  EXPECT_EQ(settings.max_queue, 8);
  EXPECT_EQ(settings.max_batch_tokens, 9);
  EXPECT_EQ(settings.slo_itl, absl::Milliseconds(10));
  EXPECT_EQ(settings.device_cache_bytes, 11 * kMiB);
  EXPECT_EQ(settings.host_cache_bytes, 12'000'000'000);
  EXPECT_EQ(settings.nvme_cache_bytes, 13 * kGiB);
  EXPECT_THAT(settings.nvme_dirs, ElementsAre("/home/user/kv", "/mnt/a, b"));
  EXPECT_THAT(settings.served_model_names, ElementsAre("x", "y"));
}

TEST_F(ServeCommandTest, QuantizationComesFromAFlagOrTheConfig) {
  EXPECT_EQ(Serve({"m"}).quantization, std::nullopt);
  EXPECT_EQ(Serve({"m", "--quantization=fp8"}).quantization, QuantizeTo::kFp8);
  EXPECT_EQ(Serve({"m", "--config", Config("quantization: int4")}).quantization, QuantizeTo::kInt4);
  EXPECT_EQ(ExitCode({"serve", "m", "--quantization=awq"}), 2);
  EXPECT_THAT(errors_, HasSubstr("\"awq\" is not one of fp8|int4"));
}

TEST_F(ServeCommandTest, TheModelMayFollowTheFlags) {
  const ServeSettings settings = Serve({"--port=1", "--port=2", "--served-model-name", "x", "m"});
  EXPECT_EQ(settings.model, "m");
  EXPECT_EQ(settings.port, 2);
  EXPECT_THAT(settings.served_model_names, ElementsAre("x"));
  EXPECT_EQ(Serve({"--model", "n"}).model, "n");
  EXPECT_EQ(Serve({"--", "-odd"}).model, "-odd");
}

TEST_F(ServeCommandTest, TheDefaultModelYieldsToTheConfigAndThatToTheArgument) {
  default_model_.Set("default");
  EXPECT_EQ(Serve({}).model, "default");
  EXPECT_EQ(Serve({"--config", Config("model: ~/configured")}).model, "/home/user/configured");
  EXPECT_EQ(Serve({"--config", Config("model: configured"), "given"}).model, "given");
}

TEST_F(ServeCommandTest, TheDiskCacheHasADefaultFolderUnlessItIsOff) {
  EXPECT_THAT(Serve({"m"}).nvme_dirs, ElementsAre("/home/user/.cache/rekindle/kv"));
  home_.Set(nullptr);
  EXPECT_THAT(Serve({"m", "--nvme-cache", "0"}).nvme_dirs, IsEmpty());
  EXPECT_EQ(ExitCode({"serve", "m"}), 1);
  EXPECT_THAT(errors_, HasSubstr("--nvme-dir"));
}

TEST_F(ServeCommandTest, FlagsWinOverTheConfigAndReplaceItsLists) {
  const std::string config = Config("model: m\nport: 1\nmax_queue: 2\nnvme-dir: [/a, /b]\n");
  EXPECT_THAT(Serve({"--config", config}).nvme_dirs, ElementsAre("/a", "/b"));
  const ServeSettings settings = Serve({"--port=3", "--config", config, "--nvme-dir=/c"});
  EXPECT_EQ(settings.port, 3);
  EXPECT_EQ(settings.max_queue, 2);
  EXPECT_THAT(settings.nvme_dirs, ElementsAre("/c"));
}

TEST_F(ServeCommandTest, ReadsAConfigHoweverItWasSaved) {
  std::string utf16 = "\xFF\xFE";
  for (const char c : std::string("pool: p\r\nport: 1\r\n")) utf16 += {c, '\0'};
  for (const std::string& text :
       Words{"\xEF\xBB\xBFpool: p\r\nport: 1\r\n", utf16, "---\n# Note\npool: 'p' \n\nport: \"1\"",
             R"({"pool": "p", "port": 1})", "pool: p\n---\nport: 1\n---\n",
             "# Note\rpool: p\rport: 1\r\n"}) {
    const ServeSettings settings = Serve({"m", "--config", Config(text)});
    EXPECT_EQ(settings.pool, "p") << text;
    EXPECT_EQ(settings.port, 1) << text;
  }
  EXPECT_EQ(Serve({"m", "--config", Config("# port: 1\n")}).port, 8000);
}

TEST_F(ServeCommandTest, AFaultInTheConfigIsNamedWithItsLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"port: 1\r\n\r\nprot: 2\r\n", "c.yaml:3: unknown key \"prot\""},
      {"max-queue: 1\nmax_queue: 2\n", "c.yaml:2: max-queue is set twice"},
      {"pool: p\nport:\n", "c.yaml:2: port: there is no value"},
      {"port: [1, 2]\n", "c.yaml:1: port: expected one value"},
      {"nvme-dir: {a: b}\n", "c.yaml:1: nvme-dir: expected a value or a list"},
      {"\nhost-cache: lots\n", "c.yaml:2: host-cache: \"lots\" is not a size"},
      {"pool: p\nport:\u00a01\n", "line 2 has a no-break space"},
      {"port=1\n", "c.yaml:1: expected lines such as"},
      {",", "c.yaml:1: not valid YAML"},
      {"{port: 1},\n", "c.yaml:1: not valid YAML"},
      {"pool: p\n  port: 1\n", "c.yaml:2: not valid YAML"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(Refusal({"serve", "m", "--config", Config(text)}), HasSubstr(message));
  }
  EXPECT_THAT(Refusal({"serve", "m", "--config", folder_.path() / "absent"}),
              HasSubstr("absent: No such file"));
}

TEST_F(ServeCommandTest, AFaultOnTheCommandLineIsNamedInOneLine) {
  const std::pair<Words, const char*> cases[] = {
      {{"serve"}, "MODEL is missing"},
      {{"serve", ""}, "MODEL: the value is empty"},
      {{"sevre", "m"}, "unexpected \"sevre\"; see rekindle --help"},
      {{"serve", "m", "n"}, "unexpected \"n\"; see rekindle serve --help"},
      {{"serve", "m", "--model", "n"}, "MODEL is given twice"},
      {{"serve", "m", "--prot", "1"}, "unexpected \"--prot\""},
      {{"serve", "m", "--port"}, "--port"},
      {{"serve", "m", "--nvme-dir"}, "--nvme-dir"},
      {{"serve", "m", "--port", "65536"}, "--port: \"65536\" is not a whole number from 0 to"},
      {{"serve", "m", "--engines", "-1"}, "--engines: \"-1\" is not"},
      {{"serve", "m", "--device", "gpu\n"}, R"("gpu\x0a" is not one of auto|cpu|cuda)"},
      {{"serve", "m", "--slo-itl", "0s"}, "is less than 1ms"},
      {{"serve", "m", "--pool", ""}, "--pool: the value is empty"},
  };
  for (const auto& [words, message] : cases) EXPECT_THAT(Refusal(words), HasSubstr(message));
}

TEST_F(ServeCommandTest, AFailureToServeExitsWithOne) {
  outcome_ = Unavailable("the port is in use");
  EXPECT_EQ(ExitCode({"serve", "m"}), 1);
  EXPECT_EQ(errors_, "rekindle: the port is in use\n");
}

TEST_F(ServeCommandTest, PrintsItsVersionAndHelp) {
  EXPECT_EQ(ExitCode({"--version"}), 0);
  EXPECT_THAT(out_, MatchesRegex("rekindle [0-9]+\\.[0-9]+\\.[0-9]+\n"));
  EXPECT_EQ(ExitCode({"serve", "--help"}), 0);
  EXPECT_THAT(out_, HasSubstr("[8000]"));
  EXPECT_EQ(ExitCode({}), 2);
  EXPECT_THAT(errors_, HasSubstr("serve"));
}

TEST_F(ServeCommandTest, EveryFlagIsDocumented) {
  const std::string pages =
      Must(ReadFile("docs/reference/configuration.md")) + Must(ReadFile("docs/operate/cost.md"));
  for (const Command& command :
       {ServeCommand(nullptr), AgentCommand(nullptr), ControllerCommand()}) {
    for (const Flag& flag : command.flags) {
      EXPECT_THAT(pages, testing::ContainsRegex(fmt::format("`--{}[ `]", flag.name)));
    }
  }
}

}  // namespace
}  // namespace rekindle
