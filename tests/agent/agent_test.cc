// These tests run the router, the agent, its engines and tiers, and the CPU backend together.
// Replies must be exactly equal, including their log-probabilities.
#include "agent/agent.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <thread>

#include "absl/time/clock.h"
#include "agent/cache/cache_metrics.h"
#include "agent/cache/shared/shared_quota.h"
#include "controller/routing/router.h"
#include "engine/cpu/cpu_device.h"
#include "engine/models/example_program.h"
#include "engine/weights/load_model.h"
#include "net/tls/tls_session.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"
#include "tests/support/streams.h"

namespace rekindle {
namespace {

using testing::ContainsRegex;

constexpr int kB = kBlockTokens;
constexpr int kVocab = 500;

// A router and an agent, wired together as `rekindle serve` does it.
struct Node {
  explicit Node(const AgentOptions& options)
      : agent(Must(Agent::Start(
            options, metrics, [this](const AgentReport& report) { router.OnReport(0, report); }))) {
    router.Attach(0, {agent.get()});
  }
  ~Node() { router.Stop(); }

  Metrics metrics{"pool", "model"};
  Router router{metrics};
  std::unique_ptr<Agent> agent;
};

Reply AskNewNode(const AgentOptions& options, const GenerateRequest& request) {
  Node node(options);
  return Ask(node.router, request);
}

GenerateRequest Request(int prompt_tokens, uint32_t seed, int max_tokens = 20) {
  GenerateRequest request;
  request.model_digest = "digest";
  request.prompt = RandomTokens(prompt_tokens, seed, kVocab);
  request.tenant = kDefaultTenant;
  request.sampling.max_tokens = max_tokens;
  request.sampling.seed = seed;
  request.sampling.top_p = 0.9F;
  request.sampling.frequency_penalty = 0.5F;
  request.sampling.top_logprobs = 5;
  return request;
}

class AgentTest : public testing::Test {
 protected:
  AgentOptions Options(int blocks, int engines = 1) const {
    AgentOptions options;
    options.model_digest = "digest";
    options.engines.assign(engines, {device_.get(), &model_, blocks, 2});
    options.scheduling.context_tokens = 2048;
    return options;
  }

  AgentOptions OnDisk(int blocks) const {
    AgentOptions options = Options(blocks);
    options.cache.nvme_bytes = 1 << 26;
    options.cache.nvme_dirs = {folder_.path()};
    return options;
  }

  AgentOptions Sharing(int blocks) const {
    AgentOptions options = Options(blocks);
    options.cache.shared_dir = folder_.path() / "shared";
    options.cache.shared_bytes = 1 << 30;
    options.cache.deadline = absl::Minutes(1);
    return options;
  }

  double BlockBytes() const { return 1.0 * model_.program.kv.page_bytes(); }

  void ExpectSameAsCold(const Reply& reply, const GenerateRequest& request) const {
    AgentOptions options = Options(32);
    options.engines[0].threads = 1;
    const Reply cold = AskNewNode(options, request);
    ASSERT_EQ(cold.tokens.size(), request.sampling.max_tokens) << cold.failure;
    EXPECT_TRUE(reply.tokens == cold.tokens) << reply.failure;
  }

  std::vector<Reply> ExpectSameTogether(Node& node, const std::vector<GenerateRequest>& requests) {
    std::vector<PendingReply> pending;
    pending.reserve(requests.size());
    for (const GenerateRequest& request : requests) pending.emplace_back(node.router, request);
    std::vector<Reply> replies(requests.size());
    std::ranges::transform(pending, replies.begin(), &PendingReply::Wait);
    for (size_t i = 0; i < requests.size(); ++i) ExpectSameAsCold(replies[i], requests[i]);
    return replies;
  }

  void ExpectRestored(Node& node, const GenerateRequest& request, Tier tier, int tokens) const {
    const Reply reply = Ask(node.router, request);
    EXPECT_EQ(reply.finished.usage.cached_tokens[tier], tokens);
    EXPECT_EQ(reply.finished.usage.total_cached_tokens(), tokens);
    ExpectSameAsCold(reply, request);
  }

  TempFolder folder_;
  std::unique_ptr<Device> device_ = NewCpuDevice();
  Model model_ = Must(RandomModel(ExampleProgram({3, 96, 160, 6, 2, 32, kVocab}), 1, *device_));
};

TEST_F(AgentTest, BatchedAndSlicedIsSame) {
  for (const int budget : {1, kB - 1, kB, kB + 1, 2048}) {
    SCOPED_TRACE(budget);
    AgentOptions options = Options(32);
    options.scheduling.max_step_tokens = budget;
    Node node(options);
    ExpectSameTogether(node,
                       {Request(1, 1), Request(kB, 2), Request(3 * kB + 7, 3), Request(90, 4)});
  }
}

TEST_F(AgentTest, PreemptedIsSameWithAndWithoutTiers) {
  for (const AgentOptions& options : {Options(12), OnDisk(12)}) {
    Node node(options);
    const std::vector requests = {Request(70, 1, 9 * kB), Request(80, 2, 9 * kB),
                                  Request(90, 3, 9 * kB)};
    for (const Reply& reply : ExpectSameTogether(node, requests)) {
      EXPECT_EQ(reply.finished.usage.total_cached_tokens(), 0);
    }
    EXPECT_THAT(node.metrics.Render(),
                ContainsRegex("rekindle_preemptions_total\\{[^}]*\\} [1-9]"));
  }
}

TEST_F(AgentTest, FromTheDeviceIsSame) {
  Node node(Options(8));
  Ask(node.router, Request(2 * kB, 1));
  ExpectRestored(node, Request(2 * kB, 1), Tier::kDevice, 2 * kB - 1);
  ExpectRestored(node, Request(3 * kB + 5, 1), Tier::kDevice, 2 * kB);
}

TEST_F(AgentTest, FromHostMemoryIsSame) {
  AgentOptions options = Options(5);
  options.cache.host_bytes = 1 << 24;
  Node node(options);
  Ask(node.router, Request(4 * kB + 1, 1));
  Ask(node.router, Request(4 * kB + 1, 2));
  ExpectRestored(node, Request(4 * kB + 9, 1), Tier::kHost, 4 * kB);
}

TEST_F(AgentTest, NoTierGivesABlockToAnotherTenantAndSalt) {
  const auto from = [](const std::string& tenant, const std::string& salt) {
    GenerateRequest request = Request(4 * kB + 1, 1);
    request.tenant = tenant;
    request.salt = salt;
    return request;
  };
  AgentOptions in_host = Options(5);
  in_host.cache.host_bytes = 1 << 24;
  for (const auto& [tier, options] :
       {std::pair(Tier::kDevice, Options(16)), {Tier::kHost, in_host}, {Tier::kNvme, OnDisk(5)}}) {
    Node node(options);
    Ask(node.router, from("ab", "c"));
    ExpectRestored(node, from("a", "bc"), tier, 0);
    ExpectRestored(node, from("x", "c"), tier, 0);
    ExpectRestored(node, from("ab", "c"), tier, 4 * kB);
  }
}

TEST_F(AgentTest, FromNvmeAfterARestartIsSameAndIncludesTheAnswer) {
  GenerateRequest request = Request(kB + 10, 1, 2 * kB);
  for (const SampledToken& token : AskNewNode(OnDisk(8), request).tokens) {
    request.prompt.push_back(token.token);
  }
  Node restarted(OnDisk(8));
  ExpectRestored(restarted, request, Tier::kNvme, 3 * kB);
}

TEST_F(AgentTest, AnotherModelFindsNothingOnDiskAndTakesNoForeignTokens) {
  GenerateRequest request = Request(2 * kB + 1, 1);
  AskNewNode(OnDisk(8), request);
  AgentOptions options = OnDisk(8);
  options.model_digest = "other";
  Node node(options);
  EXPECT_TRUE(FailsWith(Ask(node.router, request).failure, "another model"));
  request.model_digest = "other";
  const Usage usage = Ask(node.router, request).finished.usage;
  EXPECT_EQ(usage.computed_tokens, request.prompt.size());
}

TEST_F(AgentTest, AnotherAgentRestoresFromTheSharedVolumeWithAnyOtherTiersOff) {
  uint32_t seed = 0;
  for (const int64_t host_bytes : {0, 1 << 24}) {
    for (const int64_t nvme_bytes : {0, 1 << 26}) {
      const TempFolder disks;
      const auto options = [&](const std::string& node) {
        AgentOptions one = Sharing(8);
        one.cache.host_bytes = host_bytes;
        one.cache.nvme_bytes = nvme_bytes;
        one.cache.nvme_dirs = {disks.path() / node};
        return one;
      };
      const GenerateRequest request = Request(5 * kB + 1, ++seed);
      Node first(options("first"));
      Node second(options("second"));
      Ask(first.router, request);
      while (TransferBytes(first.metrics, Tier::kHost, Tier::kShared).Value() < 5 * BlockBytes()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
      ExpectRestored(second, request, Tier::kShared, 5 * kB);
    }
  }
}

TEST_F(AgentTest, SavingWritesWhatOnlyTheDeviceHolds) {
  const GenerateRequest request = Request(5 * kB + 1, 1);
  const std::filesystem::path volume = folder_.path() / "shared";
  WriteFile(volume, "not a folder, so nothing is written behind the request");
  Node leaving(Sharing(8));
  Ask(leaving.router, request);
  const auto& refusals = leaving.metrics.Counter("rekindle_cache_errors_total", "",
                                                 {{"tier", "shared"}, {"reason", "io"}});
  while (refusals.Value() < 2) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  std::filesystem::remove(volume);

  testing::internal::CaptureStderr();
  leaving.agent->Save(absl::Minutes(1));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), ContainsRegex("saved 5 blocks; 0 were"));
  Node staying(Sharing(8));
  ExpectRestored(staying, request, Tier::kShared, 5 * kB);
}

TEST_F(AgentTest, AStopSavesEveryBlockWithAnyTiersThoughTheLeasesHolderIsDead) {
  for (const int host_blocks : {0, 2, 100}) {
    for (const int nvme_blocks : {0, 4, 100}) {
      SCOPED_TRACE(fmt::format("host {}, NVMe {}", host_blocks, nvme_blocks));
      const TempFolder volumes;
      const auto block_bytes = static_cast<int64_t>(BlockBytes());
      AgentOptions options = Sharing(16);
      options.cache.host_bytes = host_blocks * block_bytes;
      options.cache.nvme_bytes = nvme_blocks * (block_bytes + 4096);
      options.cache.nvme_dirs = {volumes.path() / "nvme"};
      options.cache.shared_dir = volumes.path() / "shared";
      // With this quota, a writer may normally get only four blocks ahead of the volume's garbage
      // collection; see AllowanceBytes().
      options.cache.shared_bytes = 100 * block_bytes;
      options.cache.lease_time = absl::Hours(1);
      WriteFile(volumes.path() / "shared/upkeep/lease", GcLease{"dead", 1, {}}.Encode());
      Node node(options);
      for (const uint32_t seed : {1, 2, 3}) Ask(node.router, Request(4 * kB + 1, seed, 1));

      node.agent->BeginSaving();
      const auto& written = TransferBytes(node.metrics, Tier::kHost, Tier::kShared);
      const absl::Time give_up = absl::Now() + absl::Minutes(1);
      while (written.Value() < 12 * BlockBytes()) {
        ASSERT_LT(absl::Now(), give_up);
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
      node.agent->Save(absl::ZeroDuration());
    }
  }
}

TEST_F(AgentTest, APeersPrefixIsSameAndIsComputedOnceThePeerHasGone) {
  struct ClusterPort final : HttpHandler {
    void Handle(ServerRequest request, std::shared_ptr<Responder> responder) override {
      agent->ServeBlocks(std::move(request), std::move(responder));
    }
    ServerResponse Refuse(int status, std::string_view) override { return {status, {}, {}}; }

    Agent* agent = nullptr;
  };
  AgentOptions options = Options(8);
  options.cache.host_bytes = 1 << 24;
  options.cache.deadline = absl::Minutes(1);
  Node holder(options);
  ClusterPort port;
  port.agent = holder.agent.get();
  const std::unique_ptr<HttpServer> server = Must(HttpServer::Bind("127.0.0.1", 0));
  auto identity = std::make_shared<TlsIdentity>(TlsIdentity::ForCluster({""}));
  server->UseTls([identity] { return identity; });
  server->Serve(port);
  GenerateRequest request = Request(5 * kB + 1, 1);
  Ask(holder.router, request);
  holder.agent->Save(absl::Minutes(1));

  const auto pull = [&](int blocks) {
    Node node(options);
    request.engine = 0;
    request.peer = {server->url(), blocks};
    const Reply reply = Ask(*node.agent, request);
    ExpectSameAsCold(reply, Request(5 * kB + 1, 1));
    EXPECT_EQ(reply.finished.usage.total_cached_tokens(),
              reply.finished.usage.cached_tokens[Tier::kPeer]);
    return reply.finished.usage.cached_tokens[Tier::kPeer] / kB;
  };
  EXPECT_EQ(pull(3), 3);
  EXPECT_EQ(pull(1000), 5);
  server->Stop(absl::ZeroDuration());
  EXPECT_EQ(pull(5), 0);
}

TEST_F(AgentTest, AResumedStreamIsSame) {
  GenerateRequest request = Request(100, 1, 40);
  std::vector<SampledToken> rest = AskNewNode(Options(8), request).tokens;
  for (int i = 0; i < 30; ++i) request.generated.push_back(rest.at(i).token);
  rest.erase(rest.begin(), rest.begin() + 30);
  EXPECT_TRUE(AskNewNode(Options(8), request).tokens == rest);
}

TEST_F(AgentTest, AConversationStaysOnItsEngineAndStrangersSpread) {
  Node node(Options(32, 2));
  const std::vector<Reply> first =
      ExpectSameTogether(node, {Request(20 * kB, 1, 300), Request(20 * kB, 2, 300)});
  EXPECT_NE(first[0].engine, first[1].engine);
  for (const uint32_t seed : {2, 1}) {
    const Reply next = Ask(node.router, Request(20 * kB + 5, seed));
    EXPECT_EQ(next.engine, first[seed - 1].engine);
    EXPECT_EQ(next.finished.usage.cached_tokens[Tier::kDevice], 20 * kB);
  }
}

TEST_F(AgentTest, CancelledRequestsLeaveNothingBehind) {
  Node node(Options(32));
  std::vector<PendingReply> pending;
  pending.reserve(100);
  for (uint32_t i = 0; i < 100; ++i) pending.emplace_back(node.router, Request(500, i % 7, 1500));
  for (PendingReply& reply : pending) reply.Cancel();
  EXPECT_EQ(pending.back().Wait().finished.reason, FinishReason::kCancelled);
  const std::string metrics = node.metrics.Render();
  for (const std::string name :
       {"rekindle_requests_running", "rekindle_requests_waiting", "vllm:kv_cache_usage_perc"}) {
    EXPECT_THAT(metrics, ContainsRegex(name + "\\{[^}]*\\} 0\n"));
  }
  ExpectSameAsCold(Ask(node.router, Request(500, 0)), Request(500, 0));
}

}  // namespace
}  // namespace rekindle
