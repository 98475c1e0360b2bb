// Tests a fleet against an agent's cluster service over loopback, with reports that the test makes
// up.
#include "controller/fleet/fleet.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "agent/cluster/cluster_service.h"
#include "core/portable_constraint.h"
#include "net/tls/tls_session.h"
#include "tests/support/mailbox.h"
#include "tests/support/status_matchers.h"
#include "tests/support/streams.h"

namespace rekindle {
namespace {

// Answers every request with one fixed token, and records the request.
class Echo final : public Generator {
 public:
  std::unique_ptr<Generation> Generate(GenerateRequest request, EventSink sink) override {
    asked.Put(std::move(request));
    sink(Accepted{"engine-0"});
    sink(SampledToken{5, -0.25F, {{5, -0.25F}, {6, -2}}, {.cached_tokens = {{64}}}});
    sink(Finished{FinishReason::kLength, {7, 1, {{1, 2, 3, 4, 5}}, 6, {1, 2, 4}, 8}});
    return nullptr;
  }

  struct Counter final : TokenCounter {
    void CountPrompt(const std::string& /*tenant*/, const Usage& /*usage*/) override {}
    void CountOutput(const std::string& /*tenant*/, int64_t tokens) override {
      outputs.Put(tokens);
    }
    Mailbox<int64_t> outputs;
  };
  std::shared_ptr<TokenCounter> token_counter() override { return counter; }

  Mailbox<GenerateRequest> asked;
  const std::shared_ptr<Counter> counter = std::make_shared<Counter>();
};

// Passes responses on, but drops the next large update after `armed` is set. If `spoils` is true,
// it turns a response's status into 500.
class LossyResponder final : public Responder {
 public:
  LossyResponder(std::shared_ptr<Responder> real, std::atomic<bool>& armed, bool spoils)
      : real_(std::move(real)), armed_(armed), spoils_(spoils) {}

  void Write(std::string_view piece) override {
    const bool has_blocks = piece.size() > 500;
    if (!has_blocks || !armed_.exchange(false)) real_->Write(piece);
  }
  void Post(Task task) override { real_->Post(std::move(task)); }
  void Send(ServerResponse response) override {
    if (spoils_) response.status = 500;
    real_->Send(std::move(response));
  }
  void Begin(ServerResponse response) override { real_->Begin(std::move(response)); }
  void End() override { real_->End(); }
  void OnDisconnect(Task task) override { real_->OnDisconnect(std::move(task)); }
  bool disconnected() const override { return real_->disconnected(); }

 private:
  const std::shared_ptr<Responder> real_;
  std::atomic<bool>& armed_;
  const bool spoils_;
};

Status ShowGrammarInSalt(std::string_view grammar, GenerateRequest& request) {
  request.salt = grammar;
  return OkStatus();
}

class FleetTest : public testing::Test, private HttpHandler {
 protected:
  // The server calls this object, so the server starts here and stops in TearDown(), while the
  // object is fully constructed.
  void SetUp() override {
    service_.Attach(agent_);
    Report({});
    server_->UseTls([] { return std::make_shared<TlsIdentity>(TlsIdentity::ForCluster({""})); });
    server_->Serve(*this);
    fleet_.SetAgents({{server_->url(), "node", "chat"}});
  }
  void TearDown() override {
    service_.Stop();
    server_->Stop(absl::ZeroDuration());
  }

  void Report(std::vector<BlockChange> changes) {
    EngineLoad load;
    load.ready = true;
    load.blocks = load.free_blocks = 100'000;
    load.step_time.token_s = 1e-3;
    service_.OnReport({EngineReport{0, load}, std::move(changes), {}});
  }

  void Hold(const std::vector<Token>& prompt, Tier tier, bool held = true) {
    std::vector<BlockKey> keys;
    ExtendBlockKeys("", "", prompt, keys);
    std::vector<BlockChange> changes;
    for (const BlockKey& key : keys) changes.push_back({key, tier, held});
    Report(std::move(changes));
  }

  ModelBinding Bind(const std::string& name = "model") {
    for (;;) {
      if (auto binding = fleet_.Bind(name, [] { return std::string(); })) return *binding;
      Mailbox<Status> woken;
      fleet_.Await({name, "", 0, [] { return false; }, [&](const Status& why) { woken.Put(why); }});
      if (const Status why = woken.Take(); !why.ok()) throw std::runtime_error(why.ToString());
    }
  }

  // Returns the blocks of `prompt` that the controller believes to be cached, or nothing while it
  // has no session.
  std::optional<PerTier<int>> BlocksInDirectory(const std::vector<Token>& prompt) {
    GenerateRequest request;
    request.id = fmt::format("req-{}", ++requests_);
    request.prompt = prompt;
    if (!Ask(*Bind().generator, request).failure.ok()) return std::nullopt;
    Mailbox<std::vector<PlacementRecord>> found;
    fleet_.FindPlacements(request.id, "",
                          [&](auto records) { found.Put(Must(std::move(records))); });
    return found.Take().back().candidates.at(0).held_blocks;
  }

  void WaitForDirectory(const std::vector<Token>& prompt, Tier tier, int blocks) {
    for (int tries = 0; tries < 3000; ++tries) {
      if (const auto held = BlocksInDirectory(prompt); held && (*held)[tier] == blocks) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    FAIL() << "the directory never showed " << blocks << " blocks";
  }

  void Handle(ServerRequest request, std::shared_ptr<Responder> responder) override {
    if (request.path.starts_with(cluster::kNewSessionPath)) ++sessions_;
    posted_bytes_ += request.body.size();
    cluster::Commands commands;
    const bool spoils = Decode(request.body, commands).ok() && !commands.counts.empty() &&
                        spoil_answer_to_counts_.exchange(false);
    service_.Handle(std::move(request),
                    std::make_shared<LossyResponder>(responder, lose_update_, spoils));
  }
  ServerResponse Refuse(int status, std::string_view text) override {
    return service_.Refuse(status, text);
  }

  int requests_ = 0;
  std::atomic<int> sessions_ = 0;
  std::atomic<bool> lose_update_ = false;
  std::atomic<bool> spoil_answer_to_counts_ = false;
  std::atomic<size_t> posted_bytes_ = 0;
  Echo agent_;
  ClusterService service_{{},
                          {"own", {"model"}, [](auto) { return true; }, {}, {}, ShowGrammarInSalt}};
  std::unique_ptr<HttpServer> server_ =
      Must(HttpServer::Bind("127.0.0.1", 0, ClusterService::Limits()));
  Fleet fleet_{{[](const ModelCard&) { return std::shared_ptr<const ServedModel>(); }},
               Metrics("", "")};
};

TEST_F(FleetTest, EveryFieldCrossesTheWire) {
  GenerateRequest sent{"id",
                       "digest",
                       {1, 2},
                       {3},
                       {0.5F, 0.25F, 7, 0.125F, -1, 1, 2, {{4, -9}}, ~uint64_t{1}, 9, 2, {8}, 0},
                       nullptr,
                       "t\xff",
                       std::string("s\0", 2),
                       "session",
                       -3,
                       true,
                       {},
                       {}};
  const Reply reply = Ask(*Bind().generator, sent);
  const GenerateRequest got = agent_.asked.Take();
  const auto fields = [](const GenerateRequest& r) {
    const SamplingParams& s = r.sampling;
    return std::tuple(r.id, r.model_digest, r.prompt, r.generated, r.tenant, r.salt, r.session,
                      r.priority, r.prefetch_only, s.temperature, s.top_p, s.top_k, s.min_p,
                      s.presence_penalty, s.frequency_penalty, s.repetition_penalty, s.logit_bias,
                      s.seed, s.max_tokens, s.min_tokens, s.stop_tokens, s.top_logprobs);
  };
  EXPECT_TRUE(fields(got) == fields(sent));
  EXPECT_EQ(reply.engine, "node/engine-0");
  EXPECT_EQ(reply.tokens.at(0), (SampledToken{5, -0.25F, {{5, -0.25F}, {6, -2}}}));
  EXPECT_EQ(reply.tokens.at(0).usage.total_cached_tokens(), 64);
  EXPECT_EQ(std::pair(reply.finished.usage.device.total_s(), reply.finished.usage.dollars),
            std::pair(7.0, 8.0));
  EXPECT_EQ(reply.finished.reason, FinishReason::kLength);
  EXPECT_EQ(reply.finished.usage.cached_tokens.values, (std::array{1, 2, 3, 4, 5}));
}

TEST_F(FleetTest, AGrammarIsSentOnceForTheStreamsThatShareIt) {
  struct Constraint final : PortableConstraint {
    explicit Constraint(char letter) : bytes(100'000, letter) {}
    Status Allow(std::span<const Token>, std::span<uint32_t>) override { return OkStatus(); }
    const std::string& Encode() const override { return bytes; }
    const std::string bytes;
  };
  GenerateRequest request;
  request.prompt = {1};
  for (const char letter : {'a', 'a', 'a', 'b', 'b'}) {
    request.constraint = std::make_shared<Constraint>(letter);
    EXPECT_TRUE(IsOk(Ask(*Bind().generator, request).failure));
    EXPECT_EQ(agent_.asked.Take().salt, std::string(100'000, letter));
  }
  EXPECT_LT(posted_bytes_, 250'000);
}

TEST_F(FleetTest, CountsWhoseAnswerWasLostAreSentAgainAndCountOnce) {
  GenerateRequest request;
  request.prompt = {1};
  Mailbox<std::shared_ptr<TokenCounter>> counters;
  const auto stream = Bind().generator->Generate(request, [&](const GenerateEvent& event) {
    if (const auto* accepted = std::get_if<Accepted>(&event)) counters.Put(accepted->counter);
  });
  const std::shared_ptr<TokenCounter> counter = counters.Take();
  spoil_answer_to_counts_ = true;
  for (const int tokens : {3, 4}) {
    counter->CountOutput("tenant", tokens);
    counter->Flush();
    EXPECT_EQ(agent_.counter->outputs.Take(), tokens);
  }
  EXPECT_EQ(sessions_, 2);
}

TEST_F(FleetTest, AMissedUpdateIsMadeGoodByOneSnapshot) {
  const std::vector<Token> large = RandomTokens(20'000 * kBlockTokens, 1, 1000);
  const std::vector<Token> gone = RandomTokens(100 * kBlockTokens, 2, 1000);
  Hold(large, Tier::kNvme);
  Hold(gone, Tier::kDevice);
  WaitForDirectory(gone, Tier::kDevice, 100);
  lose_update_ = true;
  Hold(gone, Tier::kDevice, /*held=*/false);
  WaitForDirectory(gone, Tier::kDevice, 0);
  EXPECT_EQ(BlocksInDirectory(large).value()[Tier::kNvme], 20'000);
  EXPECT_EQ(sessions_, 2);
}

TEST_F(FleetTest, APoolNamesItsModelsAndOutlivesItsAgents) {
  fleet_.SetPools({{"chat", "label", {"alias"}, absl::Milliseconds(1)}});
  while (fleet_.Pools().at(0).agents.empty()) std::this_thread::yield();
  EXPECT_EQ(Bind("alias").labels.pool, "chat");
  EXPECT_FALSE(fleet_.Bind("model", [] { return std::string(); }));
  fleet_.SetAgents({});
  while (!fleet_.Pools().at(0).agents.empty()) std::this_thread::yield();
  EXPECT_EQ(fleet_.List().at(0).name, "alias");
  EXPECT_THROW(Bind("alias"), std::runtime_error);
}

}  // namespace
}  // namespace rekindle
