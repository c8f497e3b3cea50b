// Requests to the gateway, and what a guest's server answers through it.
#include <nlohmann/json.hpp>

#include "lib/http/base64.h"
#include "lib/http/connect.h"
#include "operator/gateway/e2b/templates.h"
#include "operator/gateway/filesystem.h"
#include "operator/gateway/headers.h"
#include "operator/gateway/process.h"
#include "test/fuzz/fuzz.h"

namespace ramet {

void Fuzz(const std::string& bytes) {
  Require(Must(http::DecodeBase64(http::EncodeBase64(bytes))) == bytes);
  if (const auto user = op::ParseUser("", "Basic " + bytes)) Require(IsPlainText(*user));
  (void)op::ParseRequest("Start", bytes, "");
  agent::Input input;
  for (int i = 0; i < 2; ++i) (void)op::ParseInputEvent(bytes, input);
  if (const auto json = kube::ParseJson(Cat(R"({"steps":[{"type":"ENV","args":[)", bytes, "]}]}")))
    (void)op::e2b::ParseRecipe(*json);
  (void)op::ParseFileRequest("Move", bytes, "");
  const auto answer = op::ResponseFilter(/*upgrade=*/false).Filter("HTTP/1.1 " + bytes);
  if (answer && !answer->empty())
    Require(answer->find("\nConnection: close\r\n") == answer->find('\n'));

  // The bytes as a whole body, and as a value inside an otherwise valid one.
  for (const std::string& body : {bytes, Cat(R"({"process":{"pid":1,"cmd":)", bytes, "}}"),
                                  Cat(R"({"process":{"cmd":"a","envs":{)", bytes, "}}}")}) {
    (void)op::ParseRequest("SendInput", body, "");
    const auto request = op::ParseRequest("Start", http::EncodeEnvelope(body), "");
    if (!request) continue;
    for (const std::string& argument : request->start().config().argv().args()) {
      Require(argument.find('\0') == std::string::npos);
    }
  }
}

}  // namespace ramet
