#include "operator/gateway/process.h"

#include "lib/http/connect.h"
#include "test/unit/results.h"

namespace ramet::op {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Result<agent::Request, ConnectError> Parse(std::string_view method, std::string_view json) {
  return ParseRequest(method, IsStreaming(method) ? http::EncodeEnvelope(json) : json, "postgres");
}

template <typename T>
std::string CodeOf(const Result<T, ConnectError>& result) {
  return result ? "ok" : result.error().code;
}

TEST(Process, AnOldGuestsFailureIsExplainedOnlyIfItWantedAModule) {
  const auto note = [](std::initializer_list<const char*> pieces, int code, bool terminal = false) {
    MissingModules modules;
    agent::Response response;
    for (const char* piece : pieces) {
      agent::Output& output = *response.mutable_output();
      *(terminal ? output.mutable_terminal() : output.mutable_err()) = piece;
      EXPECT_FALSE(modules.Explain(response));
    }
    response.mutable_exited()->set_code(code);
    return modules.Explain(response).value_or(agent::Response()).output();
  };
  EXPECT_THAT(note({"mount: No such ", "device\n"}, 32).err(), HasSubstr("has no modules"));
  EXPECT_THAT(note({"Unknown device type"}, 2, true).terminal(), testing::EndsWith("\r\n"));
  EXPECT_FALSE(note({"mount: No such device\n"}, 0).has_err());
  EXPECT_FALSE(note({"cat: No such file or directory\n"}, 1).has_err());
}

TEST(Process, StartKeepsArgumentsAsTheyAre) {
  const agent::Start start = Parse("Start", R"({"tag": "t", "process":
      {"cmd": "echo", "args": ["a b", "", "$x;"], "envs": {"K": "v=w"}, "cwd": "/srv"
}
})")
                                 ->start();
  EXPECT_THAT(start.config().argv().args(), ElementsAre("echo", "a b", "", "$x;"));
  EXPECT_EQ(start.config().env(0).value(), "v=w");
  EXPECT_EQ(start.config().working_directory(), "/srv");
  EXPECT_EQ(start.config().user(), "postgres");
  EXPECT_TRUE(start.keep_input_open());
  EXPECT_FALSE(
      Parse("Start", R"({"process": {"cmd": "a"}, "stdin": false})")->start().keep_input_open());
}

TEST(Process, InputAndSignals) {
  EXPECT_EQ(
      Parse("SendInput", R"({"process": {"pid": 7}, "input": {"stdin": "AP8="}})")->input().data(),
      std::string("\0\xff", 2));
  EXPECT_EQ(Parse("SendSignal", R"({"process": {"pid": 7}, "signal": "SIGNAL_SIGKILL"})")
                ->signal()
                .number(),
            9);
  EXPECT_EQ(Parse("SendSignal", R"({"process": {"pid": 7}, "signal": 15})")->signal().number(), 15);
}

TEST(Process, BadRequestsAreInvalid) {
  const std::vector<std::pair<const char*, std::string>> requests{
      {"Start", "{}"},
      {"Start", R"({"process": {"cmd": "a", "args": "b"}})"},
      {"Start", R"({"process": {"cmd": "a", "args": [1]}})"},
      {"Start", R"({"process": {"cmd": "a\u0000b"}})"},
      {"Start", R"({"process": {"cmd": "a", "envs": {"A=B": "c"}}})"},
      {"Connect", R"({"process": {"pid": -1}})"},
      {"Connect", R"({"process": {"pid": 4294967297}})"},
      {"List", ""},
      {"List", std::string(500'000, '[') + std::string(500'000, ']')},
      {"SendInput", R"({"process": {"pid": 7}, "input": {"stdin": "!"}})"},
      {"SendSignal", R"({"process": {"pid": 7}})"}};
  for (const auto& [method, json] : requests) {
    EXPECT_EQ(CodeOf(Parse(method, json)), "invalid_argument") << json.substr(0, 80);
  }
  EXPECT_EQ(CodeOf(ParseRequest("Start", R"({"process": {"cmd": "a"}})", "")), "invalid_argument");
}

TEST(Process, TerminalsAndOtherMethodsAreUnimplemented) {
  EXPECT_EQ(CodeOf(Parse("StreamInput", "{}")), "unimplemented");
}

TEST(Process, TheUserComesFromEitherHeader) {
  EXPECT_EQ(*ParseUser("", "Basic cm9vdDo="), "root");
  EXPECT_EQ(*ParseUser("1000:1000", "Basic cm9vdDo="), "1000:1000");
  EXPECT_EQ(*ParseUser("", "Bearer x"), "");
  EXPECT_EQ(CodeOf(ParseUser("\xff", "")), "invalid_argument");
}

TEST(Process, Events) {
  agent::Response response;
  response.mutable_output()->set_err("\xff");
  EXPECT_EQ(*EncodeResponse(response, true), R"({"event":{"data":{"stderr":"/w=="}}})");
  EXPECT_EQ(CodeOf(EncodeResponse(response, false)), "internal");
  response.mutable_exited()->set_code(137);
  response.mutable_exited()->set_signal(9);
  EXPECT_EQ(*EncodeResponse(response, true),
            R"({"event":{"end":{"exitCode":137,"exited":false,"status":"signal 9"}}})");
}

TEST(Process, AGuestsTextNeedNotBeUtf8) {
  agent::Response response;
  response.mutable_processes()->add_entries()->mutable_config()->add_env()->set_value("a\xff");
  EXPECT_THAT(*EncodeResponse(response, false), HasSubstr("a\uFFFD"));
  response.mutable_error()->set_code(agent::Error::NOT_FOUND);
  response.mutable_error()->set_message(std::string(100'000, '\xff'));
  const ConnectError error = EncodeResponse(response, true).error();
  EXPECT_EQ(HttpStatus(error), 404);
  EXPECT_LT(EncodeError(error).size(), 4096);
}

}  // namespace
}  // namespace ramet::op
