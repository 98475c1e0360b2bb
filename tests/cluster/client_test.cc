// The client against a real API server, in the namespace of the current context of KUBECONFIG.
#include "controller/kube/client.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "absl/time/clock.h"
#include "controller/kube/informer.h"
#include "controller/kube/leader_election.h"
#include "tests/support/status_matchers.h"

namespace rekindle::kube {
namespace {

constexpr Resource kConfigMaps = {"v1", "configmaps"};

bool Eventually(const std::function<bool()>& condition) {
  const absl::Time deadline = absl::Now() + absl::Minutes(1);
  while (!condition() && absl::Now() < deadline) absl::SleepFor(absl::Milliseconds(10));
  return absl::Now() < deadline;
}

class ClientTest : public testing::Test {
 protected:
  Object Put(const std::string& name, const std::string& value = "") {
    const Json object = {{"apiVersion", "v1"},
                         {"kind", "ConfigMap"},
                         {"metadata", {{"name", name}, {"labels", {{"test", label_}}}}},
                         {"data", {{"value", value}}}};
    return Must(client_.Apply(kConfigMaps.Path(space_, name), object, "test", OnConflict::kForce));
  }

  const Credentials credentials_ = Must(FindCredentials(std::nullopt));
  const Client client_{credentials_};
  const std::string space_ = credentials_.default_namespace;
  const std::string label_ = testing::UnitTest::GetInstance()->current_test_info()->name();
  ListOptions selection_ = {kConfigMaps.Path(space_), "test=" + label_};
};

TEST_F(ClientTest, ListsInPages) {
  for (int i = 0; i < 7; ++i) Put(fmt::format("paged-{}", i));
  selection_.page_size = 2;
  EXPECT_EQ(Must(client_.List(selection_)).items.size(), 7);
}

TEST_F(ClientTest, AWatchResumesWhereItStopped) {
  std::string version = Must(client_.List(selection_)).version;
  const auto watch_until = [&](const std::string& last) {
    std::stop_source stop;
    std::string seen;
    client_.WithStopToken(stop.get_token())
        .Watch(selection_, version,
               [&](WatchEventType, Object object) {
                 seen += NameOf(*object);
                 if (NameOf(*object) == last) stop.request_stop();
               })
        .IgnoreError();
    return seen;
  };
  Put("a", std::string(500'000, 'x'));  // So large an event arrives in many pieces.
  EXPECT_EQ(watch_until("a"), "a");
  Put("b");
  Put("c");
  EXPECT_EQ(watch_until("c"), "bc");
}

TEST_F(ClientTest, ErrorsHaveTheirCodes) {
  // The API server's history of a custom resource begins with its CRD, long after version 1.
  std::string version = "1";
  const ListOptions pools = {Resource{"rekindle.dev/v1alpha1", "modelpools"}.Path(space_)};
  EXPECT_TRUE(absl::IsOutOfRange(client_.Watch(pools, version, [](WatchEventType, Object) {})));
  EXPECT_TRUE(absl::IsNotFound(client_.Get(kConfigMaps.Path(space_, "absent")).status()));
  const Object old = Put("contested", "1");
  Put("contested", "2");
  EXPECT_TRUE(absl::IsAborted(client_.Patch(kConfigMaps.Path(space_, "contested"), *old).status()));
}

TEST_F(ClientTest, AMirrorFollowsChanges) {
  Put("before");
  const Informer mirror(client_, selection_, [] {});
  ASSERT_TRUE(Eventually([&] { return mirror.Find("before") != nullptr; }));
  Put("after");
  const Json unlabel = {{"metadata", {{"labels", nullptr}}}};
  Must(client_.Patch(kConfigMaps.Path(space_, "before"), unlabel));
  EXPECT_TRUE(Eventually([&] { return mirror.Find("after") && !mirror.Find("before"); }));
}

TEST_F(ClientTest, OneCandidateLeadsAndResigningHandsOver) {
  const auto options = [&](const char* identity) {
    return LeaderElectionOptions{space_, "handed-over", identity, nullptr, absl::Seconds(8)};
  };
  LeaderElection a(client_, options("a"));
  LeaderElection b(client_, options("b"));
  ASSERT_TRUE(Eventually([&] { return a.leading() || b.leading(); }));
  LeaderElection& first = a.leading() ? a : b;
  LeaderElection& second = a.leading() ? b : a;
  // The other candidate must not lead while the first renews its Lease several times.
  std::set<std::string> renewals;
  ASSERT_TRUE(Eventually([&] {
    EXPECT_FALSE(second.leading());
    const Object lease = Must(client_.Get(kLeases.Path(space_, "handed-over")));
    renewals.insert(TextAt(*lease, {"spec", "renewTime"}));
    return renewals.size() > 2;
  }));
  first.Resign();
  EXPECT_FALSE(first.leading());
  EXPECT_TRUE(Eventually([&] { return second.leading(); }));
}

TEST_F(ClientTest, ALeaseIsTakenOverOnlyAfterItsTermWhateverItsClockSays) {
  const Json lease = {{"metadata", {{"name", "abandoned"}}},
                      {"spec",
                       {{"holderIdentity", "dead"},
                        {"leaseDurationSeconds", 2},
                        {"renewTime", MicroTimestamp(absl::Now() - absl::Hours(1))}}}};
  Must(client_.Create(kLeases.Path(space_), lease));
  const absl::Time start = absl::Now();
  const LeaderElection heir(client_, {space_, "abandoned", "heir", nullptr, absl::Seconds(4)});
  ASSERT_TRUE(Eventually([&] { return heir.leading(); }));
  EXPECT_GE(absl::Now() - start, absl::Seconds(2));
}

}  // namespace
}  // namespace rekindle::kube
