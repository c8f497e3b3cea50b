// /files: the contents of a guest's files, in and out, with no limit on their size.

#include <httplib.h>

#include <nlohmann/json.hpp>

#include "lib/tree/reader.h"
#include "operator/gateway/exchange.h"
#include "operator/gateway/filesystem.h"

namespace ramet::op {
namespace {

constexpr std::chrono::hours kUploadTimeout{1};
// httplib hands over a few KiB at a time, and each piece costs the guest an interrupt.
constexpr size_t kPieceBytes = size_t{256} << 10;

ConnectResult<agent::Errand> ErrandFor(const Exchange& exchange, agent::Errand::Kind kind,
                                       std::string path) {
  if (path.empty()) return Invalid("the parameter path is missing");
  agent::Errand errand;
  errand.set_kind(kind);
  errand.set_path(std::move(path));
  errand.set_user(TRY(exchange.User()));
  return errand;
}

// With one URL for all sandboxes, the SDKs leave out which is meant. Then only its signature tells.
SandboxPtr FindSigner(const Exchange& exchange, const char* operation) {
  const auto parameter = [&](const char* name) { return exchange.request.get_param_value(name); };
  const std::string before =
      Cat(parameter("path"), ':', operation, ':', parameter("username"), ':');
  const std::string expiry = parameter("signature_expiration");
  const std::string after = expiry.empty() ? "" : ":" + expiry;
  const std::string signature = parameter("signature");
  const auto has_signed = [&](const SandboxPtr& sandbox) {
    return sandbox && !sandbox->deleting &&
           exchange.view.tokens.HasSigned(*sandbox, before, after, signature);
  };
  if (const std::string uid = exchange.SandboxUid(); !uid.empty()) {
    const SandboxPtr named = exchange.view.cluster.SandboxWithUid(uid);
    return has_signed(named) ? named : nullptr;
  }
  // Anybody can ask for this search, so all of them together get one processor.
  static std::mutex searching;
  const std::scoped_lock lock(searching);
  const std::vector<SandboxPtr> all = exchange.view.cluster.All();
  const auto found = std::ranges::find_if(all, has_signed);
  return found == all.end() ? nullptr : *found;
}

ConnectResult<Target> Authorize(const Exchange& exchange, const char* operation) {
  const httplib::Request& request = exchange.request;
  if (!request.has_param("signature")) return exchange.Authorize();
  const SandboxPtr sandbox = FindSigner(exchange, operation);
  if (!sandbox) return ConnectError{"unauthenticated", "no sandbox has made that signature"};
  if (request.has_param("signature_expiration"))
    TRY(CheckExpiry(request.get_param_value("signature_expiration")));
  // The signature is for one path and one user.
  if (request.get_param_value("path").empty()) return Invalid("the parameter path is missing");
  if (TRY(exchange.User()) != request.get_param_value("username"))
    return ConnectError{"unauthenticated", "the signature is for another user"};
  return exchange.Reach(sandbox);
}

// From the headers X-Metadata-<name>.
void AddAttributes(const httplib::Request& request, agent::Errand& errand) {
  constexpr std::string_view kPrefix = "x-metadata-";
  for (const auto& [header, value] : request.headers) {
    std::string name = header;
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    if (!name.starts_with(kPrefix)) continue;
    agent::Attribute& attribute = *errand.add_attributes();
    attribute.set_name(name.substr(kPrefix.size()));
    attribute.set_value(value);
  }
}

// One file after another.
class Uploader {
 public:
  Uploader(const Exchange& exchange, const Target& target) : exchange_(exchange), target_(target) {}

  ConnectResult<> Begin(const std::string& path) {
    TRY(End());
    agent::Errand errand = TRY(ErrandFor(exchange_, agent::Errand::WRITE, path));
    AddAttributes(exchange_.request, errand);
    file_ = TRY(exchange_.OpenStream(target_, errand, After(kUploadTimeout)));
    return {};
  }

  ConnectResult<> Add(std::string_view bytes) {
    if (!file_) return Invalid("some data belongs to no file");
    piece_.mutable_data()->append(bytes);
    if (piece_.data().size() < kPieceBytes || file_->Send(std::exchange(piece_, {}))) return {};
    return End();
  }

  ConnectResult<> End() {
    if (!file_) return {};
    const std::unique_ptr<AgentStream> file = std::move(file_);
    if (piece_.has_data()) file->Send(std::exchange(piece_, {}));
    file->Send(tree::EndPiece());
    const Result<agent::Response> last = file->Next();
    if (!last) return ToConnectError(last.error());
    if (last->entries().entries_size() != 1)
      return last->has_error() ? ToConnectError(last->error()) : UnexpectedResponse();
    const agent::Entry& entry = last->entries().entries(0);
    const std::string path = entry.path().substr(0, PATH_MAX);
    if (written_.size() >= kMaxFiles)
      return Invalid(Cat("a request takes at most ", kMaxFiles, " files"));
    written_.push_back(
        {{"name", path.substr(path.rfind('/') + 1)}, {"path", path}, {"type", "file"}});
    // The file system has room for no more, so a guest that reports more is lying.
    if (!entry.attributes().empty() && entry.ByteSizeLong() < kMaxEntryBytes)
      written_.back()["metadata"] = EncodeAttributes(entry);
    return {};
  }

  const kube::Json& written() const { return written_; }

 private:
  static constexpr size_t kMaxFiles = 10'000;
  static constexpr size_t kMaxEntryBytes = 12'288;

  const Exchange& exchange_;
  const Target& target_;
  std::unique_ptr<AgentStream> file_;
  agent::Piece piece_;
  kube::Json written_ = kube::Json::array();
};

}  // namespace

ConnectResult<> ServeDownload(const Exchange& exchange) {
  const Target target = TRY(Authorize(exchange, "read"));
  agent::Request agent_request;
  *agent_request.mutable_errand() =
      TRY(ErrandFor(exchange, agent::Errand::READ, exchange.request.get_param_value("path")));
  const std::shared_ptr<Relay> relay = TRY(exchange.StartCall(target, std::move(agent_request)));
  TRY(relay->Next([&] { return exchange.ClientIsConnected(); }));
  // After a failure the last chunk is left out, which is how a client can tell.
  exchange.response.set_chunked_content_provider(
      "application/octet-stream", [relay](size_t, httplib::DataSink& sink) {
        const ConnectResult<agent::Response> response = relay->Next(sink.is_writable);
        if (!response) return false;
        if (response->has_done()) sink.done();
        const std::string& data = response->piece().data();
        return data.empty() || sink.write(data.data(), data.size());
      });
  return {};
}

ConnectResult<> ServeUpload(const Exchange& exchange) {
  const Target target = TRY(Authorize(exchange, "write"));
  ClientConnection::Current().AllowAnyBody();
  const std::string path = exchange.request.get_param_value("path");
  Uploader upload(exchange, target);
  ConnectResult<> progress;
  const auto begin = [&](const httplib::FormData& part) {
    return static_cast<bool>(progress = upload.Begin(path.empty() ? part.filename : path));
  };
  const auto add = [&](const char* data, size_t size) {
    return static_cast<bool>(progress = upload.Add({data, size}));
  };
  const bool in_parts = exchange.reader != nullptr && exchange.request.is_multipart_form_data();
  if (!in_parts) TRY(upload.Begin(path));
  const bool whole = in_parts ? (*exchange.reader)(begin, add)
                              : exchange.reader == nullptr || (*exchange.reader)(add);
  TRY(progress);
  if (!whole) return Invalid("the body is malformed, or ended early");
  TRY(upload.End());
  exchange.Reply(kube::Serialize(upload.written()));
  return {};
}

}  // namespace ramet::op
