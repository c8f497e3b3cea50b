// The calls that build a template. Its TemplateBuild has no source until the third.

#include <nlohmann/json.hpp>

#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "operator/gateway/e2b/templates.h"
#include "operator/gateway/uploads.h"

namespace ramet::op::e2b {
namespace {

using kube::At;
using kube::Json;
using kube::StringAt;

// For a template from an image. The disk is sparse, and must hold the image too.
constexpr const char* kTemplateMemory = "1Gi";
constexpr int64_t kTemplateDiskMebibytes = 20 << 10;
constexpr int64_t kLogPage = 100;

Result<BuildPtr> FindBuild(const Context& context) {
  BuildPtr build;
  context.AwaitCache(
      [&] { return (build = context.view.cluster.BuildWithUid(context.item)) != nullptr; });
  if (!build || build->ns != context.call.ns || build->deleting)
    return Error{Cat("build ", Printable(context.item, 64), " was not found"), 404};
  return build;
}

// Returns its name.
Result<std::string> CreatePullSecret(const Context& context, const Build& build,
                                     const std::string& login) {
  const std::string name = Cat(build.name, "-pull-", Sha256(build.uid + login).substr(0, 8));
  Json secret{{"apiVersion", "v1"}, {"kind", "Secret"}, {"type", "kubernetes.io/dockerconfigjson"}};
  secret["metadata"] = {{"name", name},
                        {"ownerReferences", Json::array({OwnerReference(build, Build::kKind)})}};
  secret["stringData"][".dockerconfigjson"] = login;
  const Result<Json> created = context.client.Create(kube::kSecrets, build.ns, secret);
  if (!created && !kube::IsConflict(created.error())) return created.error();
  return name;
}

std::string StepName(const Build& build, int64_t step) {
  if (step > std::ssize(build.recipe.steps)) return "finalize";
  return step == 0 ? "base" : Cat(step);
}

// A client counts entries, so each of those that the status has dropped still has a place.
Json LogFrom(const Build& build, int64_t offset) {
  const BuildStatus& status = build.status;
  const int64_t end = status.log_offset + std::ssize(status.log);
  Json entries = Json::array();
  for (int64_t i = offset; i < std::min(end, offset + kLogPage) && !status.log.empty(); ++i) {
    const bool dropped = i < status.log_offset;
    const BuildStatus::LogEntry& entry = status.log.at(dropped ? 0 : i - status.log_offset);
    entries.push_back({{"timestamp", entry.time},
                       {"level", dropped ? "debug" : "info"},
                       {"message", dropped ? "[no longer kept]" : entry.text},
                       {"step", StepName(build, entry.step)}});
  }
  return entries;
}

}  // namespace

const char* StateOf(const Build& build) {
  const BuildStatus& status = build.status;
  if (IsTrue(status, "Stalled") && status.observed_generation == build.generation) return "error";
  if (build.finished()) return status.failure.empty() ? "ready" : "error";
  return build.recipe.source ? "building" : "waiting";
}

Result<Reply> RequestBuild(const Context& context) {
  const Json& body = context.body;
  const std::string given =
      StringAt(body, {"name"}).empty() ? StringAt(body, {"alias"}) : StringAt(body, {"name"});
  const TemplateRef ref(given);
  if (ref.name.empty()) return Error{"a template needs a name", 400};
  std::set<std::string> tags;
  for (const Json& tag : At(body, {"tags"})) tags.insert(StringAt(tag, {}));
  if (tags.empty() || given != ref.name) tags.insert(ref.tag);

  Json build{{"kind", Build::kKind}, {"spec", {{"template", ref.name}, {"tags", tags}}}};
  build["metadata"]["name"] = TRY(context.NewName());
  Json size = TRY(SizeIn(body));
  if (const int64_t free = kube::IntegerAt(body, {"minFreeDiskMb"}); free > 0)
    size["disk"] = Cat(kTemplateDiskMebibytes + std::min<int64_t>(free, INT32_MAX), "Mi");
  if (!size.is_null()) build["spec"]["resources"] = std::move(size);
  const kube::Object written(TRY(context.Submit(kBuilds, std::move(build))));
  context.AwaitCache([&] { return context.view.cluster.BuildWithUid(written.uid) != nullptr; });
  const Json names = Json::array({ref.name});
  return Reply{202, kube::Serialize({{"templateID", TemplateId(ref.name)},
                                     {"buildID", written.uid},
                                     {"public", false},
                                     {"names", names},
                                     {"aliases", names},
                                     {"tags", tags}})};
}

Result<Reply> OfferUpload(const Context& context) {
  const ClusterView& view = context.view;
  if (!IsUploadName(context.item)) return Error{"the files' hash is malformed", 400};
  // The request doesn't say which build it is for. Any will do, and the newest will last longest.
  const auto newest = [&]() -> BuildPtr {
    const std::vector<BuildPtr> builds = view.cluster.BuildsOf(context.call.ns, context.id);
    return builds.empty() ? nullptr : std::ranges::max(builds, {}, &Build::created);
  };
  context.AwaitCache([&] { return newest() != nullptr; });
  std::string path;
  TRY(context.Await([&]() -> Result<bool> {
    const BuildPtr build = newest();
    if (!build) return Error{Cat("template ", Printable(context.id, 128), " was not found"), 404};
    return !(path = SignedUploadPath(view.tokens, *build, context.item)).empty();
  }));
  return Reply{201,
               kube::Serialize({{"present", view.SiteOf(context.call.ns, context.item).IsPresent()},
                                {"url", context.call.origin + path}})};
}

Result<Reply> StartBuild(const Context& context) {
  const BuildPtr build = TRY(FindBuild(context));
  if (build->recipe.source) return Error{"that build has been started already", 409};
  Recipe recipe = TRY(ParseRecipe(context.body));
  const std::string image = StringAt(context.body, {"fromImage"});
  const std::string parent = StringAt(context.body, {"fromTemplate"});
  if (image.empty() == parent.empty()) return Error{"give one of fromImage and fromTemplate", 400};
  if (!image.empty()) {
    Resources& size = recipe.resources.emplace(build->recipe.resources.value_or(Resources()));
    if (size.memory.empty()) size.memory = kTemplateMemory;
    if (size.disk.empty()) size.disk = Cat(kTemplateDiskMebibytes, "Mi");
    if (const std::string login = TRY(ParseRegistryLogin(context.body)); !login.empty())
      recipe.image_pull_secrets.push_back({TRY(CreatePullSecret(context, *build, login))});
  }
  Json patch{{"metadata", {{"uid", build->uid}}}, {"spec", Encode(recipe)}};
  patch["spec"]["source"] = image.empty() ? TRY(SourceOf(context, parent)) : Json{{"image", image}};
  context.Audit(Build::kKind, *build);
  const kube::Object written(TRY(context.client.Patch({kBuilds, build->ns, build->name}, patch)));
  context.AwaitCache([&] {
    const BuildPtr now = context.view.cluster.BuildWithUid(build->uid);
    return !now || now->generation >= written.generation;
  });
  return Reply{202};
}

Result<Reply> DescribeBuild(const Context& context) {
  const BuildPtr build = TRY(FindBuild(context));
  const std::string_view state = StateOf(*build);
  Json view{{"templateID", TemplateId(build->template_name)},
            {"buildID", build->uid},
            {"status", state},
            {"logs", Json::array()}};
  view["logEntries"] = LogFrom(*build, ParseDecimal(context.Query("logsOffset")).value_or(0));
  if (const Condition* ready = FindCondition(build->status, "Ready");
      ready != nullptr && state == "error")
    view["reason"] = {{"message", ready->message}, {"step", StepName(*build, build->status.step)}};
  return Reply{200, kube::Serialize(view)};
}

}  // namespace ramet::op::e2b
