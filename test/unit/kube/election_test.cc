#include "lib/kube/election.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "test/unit/kube/server.h"

namespace ramet::kube {
namespace {

using namespace std::chrono_literals;

std::string Lease(const std::string& holder, int version, int seconds = 1) {
  return Cat(R"({"metadata":{"resourceVersion":")", version, R"("},"spec":{"holderIdentity":")",
             holder, R"(","leaseDurationSeconds":)", seconds, "}}");
}

bool Soon(const std::function<bool()>& condition) {
  for (const Deadline deadline = After(30s); !condition(); std::this_thread::sleep_for(2ms)) {
    if (Clock::now() > deadline) return false;
  }
  return true;
}

struct Candidate {
  explicit Candidate(const ScriptedServer& server)
      : election(server.Connect(), {kLeases, "system", "leader"}, "me",
                 {[this] { ++elected; }, [](const Error&) {}}, {1s, 500ms, 20ms}) {
    election.Start();
  }

  std::atomic<int> elected = 0;
  Election election;
};

TEST(Election, ALeaseThatKeepsChangingIsLeftAlone) {
  std::atomic<int> version = 0;
  ScriptedServer server(
      {[&](httplib::Response& reply) { Answer(Lease("other", ++version, 5))(reply); }});
  const Candidate candidate(server);
  ASSERT_TRUE(Soon([&] { return version > 20; }));
  for (const httplib::Request& request : server.requests()) EXPECT_EQ(request.method, "GET");
  EXPECT_FALSE(candidate.election.leading());
}

TEST(Election, OneThatStandsStillIsTakenAfterItsDurationAndOnlyIfItIsStillTheSame) {
  ScriptedServer server({Answer(Lease("other", 7))});
  const Clock::time_point start = Clock::now();
  const Candidate candidate(server);
  ASSERT_TRUE(Soon([&] { return candidate.elected > 0; }));
  EXPECT_GE(Clock::now() - start, 1s);
  const auto requests = server.requests();
  const Json sent =
      Json::parse(std::ranges::find(requests, "PUT", &httplib::Request::method)->body);
  EXPECT_EQ(sent["metadata"]["resourceVersion"], "7");
  EXPECT_EQ(sent["spec"]["holderIdentity"], "me");
}

TEST(Election, ALeaderThatCannotRenewStandsBackAndLaterLeadsAgain) {
  std::atomic<int> status = 200;
  ScriptedServer server({[&](httplib::Response& reply) { Answer(Lease("me", 1), status)(reply); }});
  Candidate candidate(server);
  ASSERT_TRUE(Soon([&] { return candidate.elected > 0; }));
  status = 500;
  ASSERT_TRUE(Soon([&] { return !candidate.election.leading(); }));
  const int before = candidate.elected;
  status = 200;
  ASSERT_TRUE(Soon([&] { return candidate.elected > before; }));
  candidate.election.Resign();
  EXPECT_FALSE(candidate.election.leading());
  EXPECT_EQ(server.requests().back().method, "PATCH");
}

}  // namespace
}  // namespace ramet::kube
