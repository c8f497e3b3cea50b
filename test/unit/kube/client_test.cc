#include "lib/kube/client.h"

#include <netinet/in.h>

#include <nlohmann/json.hpp>

#include "lib/base/fd.h"
#include "lib/kube/values.h"
#include "test/unit/kube/server.h"

namespace ramet::kube {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

const Ref kLease{kLeases, "team", "a"};

std::vector<std::string> Headers(ScriptedServer& server, const char* name) {
  std::vector<std::string> values;
  for (const auto& request : server.requests()) values.push_back(request.get_header_value(name));
  return values;
}

TEST(Client, SendsEachVerbOverOneConnection) {
  ScriptedServer server({Answer("{}")});
  server.config.server += "/prefix/";
  const Client client = server.Connect();
  const Json large = {{"text", std::string(5000, 'x')}};
  Must(client.Get({kNamespaces, "", "a b"}));
  Must(client.Create(kSecrets, "team", large, /*dry_run=*/true));
  Must(client.Update({kLeases, "team", "a", "status"}, large));
  Must(client.Patch(kLease, large));
  Must(client.Patch(kLease, Json::array()));
  Must(client.Apply(kLease, large));
  Must(client.Delete(kLease, {.uid = "u"}));

  const std::vector<httplib::Request> requests = server.requests();
  std::vector<std::string> lines;
  for (const auto& request : requests) {
    lines.push_back(Cat(request.method, ' ', request.target));
    EXPECT_EQ(request.remote_port, requests[0].remote_port);
    EXPECT_FALSE(request.has_header("Expect"));
  }
  const std::string lease = " /prefix/apis/coordination.k8s.io/v1/namespaces/team/leases/a";
  const std::string manager = "?fieldManager=tester";
  EXPECT_THAT(lines,
              ElementsAre("GET /prefix/api/v1/namespaces/a%20b",
                          Cat("POST /prefix/api/v1/namespaces/team/secrets", manager,
                              "&fieldValidation=Strict&dryRun=All"),
                          Cat("PUT", lease, "/status", manager), Cat("PATCH", lease, manager),
                          Cat("PATCH", lease, manager), Cat("PATCH", lease, manager, "&force=true"),
                          Cat("DELETE", lease, manager)));
  EXPECT_THAT(Headers(server, "Content-Type"),
              ElementsAre("", "application/json", "application/json",
                          "application/merge-patch+json", "application/json-patch+json",
                          "application/apply-patch+yaml", "application/json"));
  EXPECT_EQ(requests[6].body, R"({"preconditions":{"uid":"u"},"propagationPolicy":"Background"})");
}

TEST(Client, RefusesANameThatWouldReachAnotherObject) {
  ScriptedServer server({Answer("{}")});
  for (const char* name : {"", "..", "a/status", "a%2Fstatus"}) {
    EXPECT_FALSE(server.Connect().Delete({kLeases, "team", name})) << name;
  }
  EXPECT_TRUE(server.requests().empty());
}

TEST(Client, ErrorsCarryTheStatus) {
  ScriptedServer server(
      {Answer(R"({"message": "taken"})", 409), Answer("bad\ngateway", 502), Answer("<html>")});
  const Client client = server.Connect();
  const Error conflict = client.Get(kLease).error();
  EXPECT_TRUE(IsConflict(conflict));
  EXPECT_EQ(conflict.message, "taken");
  EXPECT_EQ(ErrorOf(client.Get(kLease)), "HTTP 502: bad\\ngateway");
  EXPECT_THAT(ErrorOf(client.Get(kLease)), HasSubstr("not valid JSON"));
}

TEST(Client, ObeysRetryAfterWithinBounds) {
  ScriptedServer busy({Answer("", 429, "1"), Answer("", 503, "0"), Answer("{}")});
  const Clock::time_point start = Clock::now();
  Must(busy.Connect().Patch(kLease, {}));
  EXPECT_GE(Clock::now() - start, 1s);

  for (const auto& [wait, tries] : {std::pair("0", 11), std::pair("3600", 1), std::pair("", 1)}) {
    ScriptedServer stuck({Answer("", 429, wait)});
    EXPECT_EQ(stuck.Connect().Get(kLease).error().code, 429);
    EXPECT_EQ(stuck.requests().size(), tries);
  }
}

TEST(Client, ReadsTheTokenAgainWhenItIsRefused) {
  const auto directory = Must(TemporaryDirectory::Create());
  ScriptedServer server({Answer("{}"), Answer("", 401), Answer("{}"), Answer("", 401)});
  server.config.token_file = directory.path() + "/token";
  Must(WriteFile(server.config.token_file, "\xEF\xBB\xBFold\r\n"));
  const Client client = server.Connect();
  Must(client.Get(kLease));
  Must(WriteFile(server.config.token_file, "new"));
  Must(client.Get(kLease));
  EXPECT_EQ(client.Get(kLease).error().code, 401);
  EXPECT_THAT(Headers(server, "Authorization"),
              ElementsAre("Bearer old", "Bearer old", "Bearer new", "Bearer new"));
}

TEST(Client, RunsThePluginAgainOnlyWhenItsTokenHasExpired) {
  const auto directory = Must(TemporaryDirectory::Create());
  const std::string reply = directory.path() + "/reply";
  const auto grant = [&](const char* token, Time expiry) {
    const Json status = {{"token", token}, {"expirationTimestamp", FormatTime(expiry)}};
    Must(WriteFile(reply, Serialize({{"status", status}})));
  };
  ScriptedServer server({Answer("{}")});
  server.config.exec = {
      .argv = {"sh", "-c", R"(echo "$KUBERNETES_EXEC_INFO" >"$F.info"; cat "$F")"},
      .env = {"F=" + reply},
      .wants_cluster = true};
  const Client client = server.Connect();
  for (const auto& [token, life] : {std::pair("a", -1h), std::pair("b", 1h), std::pair("c", 1h)}) {
    grant(token, Time::clock::now() + life);
    Must(client.Get(kLease));
  }
  EXPECT_THAT(Headers(server, "Authorization"), ElementsAre("Bearer a", "Bearer b", "Bearer b"));
  const Json info = Must(ParseJson(Must(ReadFile(reply + ".info"))));
  EXPECT_EQ(StringAt(info, {"spec", "cluster", "server"}), server.config.server);

  server.config.exec = {.argv = {reply + ".absent"}, .install_hint = "install it"};
  EXPECT_THAT(ErrorOf(server.Connect().Get(kLease)),
              HasSubstr("No such file or directory\ninstall"));
  server.config.exec = {.argv = {"false"}};
  EXPECT_EQ(ErrorOf(server.Connect().Get(kLease)), "credential plugin false: it exited with 1");
}

TEST(Client, TalksOnlyToTheServerThatTheKubeconfigMeans) {
  ScriptedServer server({Answer("{}")});
  server.config.tls_server_name = "other.test";
  EXPECT_THAT(ErrorOf(server.Connect().Get(kLease)), HasSubstr("is not for other.test"));
  server.config.tls_server_name = "api.test";
  for (const std::string& authority : {Pem("stranger.crt"), std::string()}) {
    server.config.ca_pem = authority;
    EXPECT_THAT(ErrorOf(server.Connect().Get(kLease)), HasSubstr("is not trusted"));
  }
  server.config.ca_pem = Pem("stranger.crt") + Pem("ca.crt");
  Must(server.Connect().Get(kLease));
  EXPECT_THAT(Headers(server, "Sni"), ElementsAre("api.test"));

  server.config = {.server = server.config.server, .skip_tls_verify = true};
  Must(server.Connect().Get(kLease));
}

TEST(Client, PresentsItsWholeChain) {
  ScriptedServer server({Answer("{}")}, /*wants_certificate=*/true);
  server.config.certificate_pem = Pem("user.crt");
  server.config.key_pem = Pem("user.key");
  EXPECT_FALSE(server.Connect().Get(kLease));
  server.config.certificate_pem += Pem("middle.crt");
  Must(server.Connect().Get(kLease));
  server.config.key_pem = Pem("stranger.key");
  EXPECT_THAT(ErrorOf(server.Connect().Get(kLease)), HasSubstr("certificate and key"));
}

TEST(Client, GivesUpOnSilence) {
  ScriptedServer server({Stream("", Ending::kNever)});
  EXPECT_EQ(server.Connect().Send({.path = "/", .patience = 1s}).error().code, ETIMEDOUT);
}

TEST(Client, CanBeStoppedInAHandshake) {
  const Fd listener = Must(Own(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof(address);
  ASSERT_EQ(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), length), 0);
  ASSERT_EQ(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &length), 0);
  const Config config{.server = Cat("127.0.0.1:", ntohs(address.sin_port)),
                      .skip_tls_verify = true};
  const Client client = Must(Client::Create(config, "tester"));
  EXPECT_THAT(ErrorOf(client.Get(kLease)), HasSubstr("can't connect to the API server at 127."));

  ASSERT_EQ(listen(listener.get(), 1), 0);
  std::jthread caller([&](const std::stop_token& stop) {
    EXPECT_EQ(client.Until(stop).Get(kLease).error().code, ECANCELED);
  });
  Must(Poll(listener.get(), POLLIN, After(1min)));
  const Clock::time_point start = Clock::now();
  caller = {};
  // A handshake that is left alone takes 10 seconds to fail.
  EXPECT_LT(Clock::now() - start, 8s);
}

}  // namespace
}  // namespace ramet::kube
