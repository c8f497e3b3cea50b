// The calls that find, list, tag and delete templates.

#include "operator/gateway/e2b/templates.h"

#include <nlohmann/json.hpp>

#include "operator/gateway/e2b/page.h"

namespace ramet::op::e2b {
namespace {

using kube::Json;
using kube::StringAt;
using Builds = std::vector<BuildPtr>;

Error NoSuchTemplate(const Context& context, const std::string& name) {
  return {Cat("template ", Printable(name, 128), " was not found: it does not exist in namespace ",
              context.call.ns, " as a TemplateBuild's template, a SandboxPool or a Branch"),
          404};
}

// Never empty, and the oldest first.
Result<Builds> BuildsOf(const Context& context, const std::string& name) {
  Builds builds = context.view.cluster.BuildsOf(context.call.ns, name);
  if (builds.empty()) return NoSuchTemplate(context, name);
  std::ranges::sort(builds, {},
                    [](const BuildPtr& each) { return std::tie(each->created, each->uid); });
  return builds;
}

Result<BuildPtr> Resolve(const Context& context, const TemplateRef& ref) {
  const Builds builds = TRY(BuildsOf(context, ref.name));
  const auto tags = ResolveTags(builds);
  if (tags.contains(ref.tag)) return tags.at(ref.tag);
  const auto found = std::ranges::find(builds, ref.tag, &Build::uid);
  if (found != builds.end() && (*found)->serves()) return *found;
  return Error{Cat("tag '", Printable(ref.tag, 128), "' does not exist for template '",
                   Printable(ref.name, 128), "', or its build is not ready"),
               404};
}

// Null if the name is neither's.
Json PoolOrBranch(const Context& context, const std::string& given) {
  const std::string name = BranchNameOf(given);
  const std::string key = kube::KeyOf(context.call.ns, name);
  const bool is_pool = context.view.cluster.GetPool(key) != nullptr;
  if (!is_pool && !context.view.cluster.GetBranch(key)) return nullptr;
  return {{is_pool ? "fromPool" : "fromBranch", {{"name", name}}}};
}

Json BuildView(const Context& context, const Build& build) {
  const BranchPtr branch =
      context.view.cluster.GetBranch(kube::KeyOf(build.ns, build.status.branch));
  const Resources size =
      (branch ? branch->status.resources : build.recipe.resources).value_or(Resources());
  const auto count = [](const std::string& quantity, int shift) {
    const Result<uint64_t> value = kube::ParseQuantity(quantity);
    return value ? *value >> shift : 0;
  };
  const std::string created = kube::FormatTime(build.created);
  Json view{{"buildID", build.uid},
            {"status", StateOf(build)},
            {"createdAt", created},
            {"updatedAt", build.finished() ? build.status.finish_time : created},
            {"cpuCount", count(size.cpu, 0)},
            {"memoryMB", count(size.memory, 20)},
            {"diskSizeMB", count(size.disk, 20)},
            {"envdVersion", kEnvdVersion}};
  if (build.finished()) view["finishedAt"] = build.status.finish_time;
  return view;
}

// With the fields of each version of the API.
Json TemplateView(const Context& context, const Builds& builds) {
  const auto tags = ResolveTags(builds);
  const Build& shown = *(tags.contains(kDefaultTag) ? tags.at(kDefaultTag) : builds.back());
  const Json names = Json::array({shown.template_name});
  Json view = BuildView(context, shown);
  if (tags.contains(kDefaultTag)) view["defaultBuild"] = Json(view);
  view.update({{"templateID", TemplateId(shown.template_name)},
               {"names", names},
               {"aliases", names},
               {"public", false},
               {"isDefault", false},
               {"createdAt", kube::FormatTime(builds.front()->created)},
               {"createdBy", nullptr},
               {"lastSpawnedAt", nullptr},
               {"spawnCount", 0},
               {"buildCount", builds.size()},
               {"buildStatus", StateOf(shown)}});
  return view;
}

// Gives those tags to `target`, which may be null, and takes them from the template's other builds.
Result<> MoveTags(const Context& context, const std::string& name, const BuildPtr& target) {
  std::set<std::string> moved;
  for (const Json& tag : kube::At(context.body, {"tags"})) moved.insert(StringAt(tag, {}));
  if (moved.empty()) return Error{"tags must list some", 400};
  Builds builds = TRY(BuildsOf(context, name));
  // The target goes first, so that a tag always means some build.
  std::ranges::partition(builds,
                         [&](const BuildPtr& each) { return target && each->uid == target->uid; });
  for (const BuildPtr& build : builds) {
    const std::set<std::string> before(build->tags.begin(), build->tags.end());
    std::set<std::string> tags = before;
    std::erase_if(tags, [&](const std::string& tag) { return moved.contains(tag); });
    if (target && build->uid == target->uid) tags.insert(moved.begin(), moved.end());
    if (tags == before) continue;
    context.Audit(Build::kKind, *build);
    // It fails if another request has changed them meanwhile.
    const Json patch{{{"op", "test"}, {"path", "/spec/tags"}, {"value", build->tags}},
                     {{"op", "replace"}, {"path", "/spec/tags"}, {"value", tags}}};
    const kube::Object written(TRY(context.client.Patch({kBuilds, build->ns, build->name}, patch)));
    context.AwaitCache([&] {
      const BuildPtr now = context.view.cluster.BuildWithUid(build->uid);
      return !now || now->generation >= written.generation;
    });
  }
  return {};
}

}  // namespace

TemplateRef::TemplateRef(const std::string& text)
    : name(text.substr(0, text.find(':'))),
      tag(name.size() + 1 < text.size() ? text.substr(name.size() + 1) : kDefaultTag) {}

Result<Json> SourceOf(const Context& context, const std::string& reference) {
  const TemplateRef ref(reference);
  Json other = ref.tag == kDefaultTag ? PoolOrBranch(context, ref.name) : Json();
  if (other.contains("fromPool")) return other;
  const Result<BuildPtr> build = Resolve(context, ref);
  if (build) return Json{{"fromBuild", {{"name", (*build)->name}}}};
  if (other.is_null()) return build.error();
  return other;
}

Result<Reply> FindAlias(const Context& context) {
  const TemplateRef ref(context.id);
  std::string id = ref.name;
  // A client that finds one builds nothing, so a template whose builds have all failed isn't found.
  const Result<Builds> builds = BuildsOf(context, ref.name);
  if (builds && std::ranges::any_of(*builds, &Build::serves)) {
    if (context.id != ref.name) TRY(Resolve(context, ref));
    id = TemplateId(builds->front()->template_name);
  } else if (PoolOrBranch(context, ref.name).is_null()) {
    return NoSuchTemplate(context, ref.name);
  }
  return Reply{200, kube::Serialize({{"templateID", id}, {"public", false}})};
}

Result<Reply> ListTemplates(const Context& context) {
  std::set<std::string> names;
  for (const BuildPtr& build : context.view.cluster.AllBuilds()) {
    if (build->ns == context.call.ns) names.insert(build->template_name);
  }
  std::map<std::string, Builds> templates;
  Builds firsts;
  for (const std::string& name : names) {
    if (Result<Builds> builds = BuildsOf(context, name))
      firsts.push_back((templates[name] = *std::move(builds)).front());
  }
  return Page(context, firsts, [&](const Build& first) {
    return TemplateView(context, templates[first.template_name]);
  });
}

Result<Reply> DescribeTemplate(const Context& context) {
  const Builds builds = TRY(BuildsOf(context, context.id));
  Json view = TemplateView(context, builds);
  for (const BuildPtr& build : builds) view["builds"].push_back(BuildView(context, *build));
  return Reply{200, kube::Serialize(view)};
}

Result<Reply> ListBuilds(const Context& context) {
  Builds builds = TRY(BuildsOf(context, context.id));
  std::map<std::string, std::set<std::string>> tags;
  for (const auto& [tag, build] : ResolveTags(builds)) tags[build->uid].insert(tag);
  const auto wanted = [&](const char* parameter, std::string_view value) {
    return Cat(',', context.Query(parameter), ',').find(Cat(',', value, ',')) != std::string::npos;
  };
  std::erase_if(builds, [&](const BuildPtr& build) {
    return (!context.Query("statuses").empty() && !wanted("statuses", StateOf(*build))) ||
           (!context.Query("tags").empty() &&
            std::ranges::none_of(tags[build->uid], std::bind_front(wanted, "tags")));
  });
  return Page(context, builds, [&](const Build& build) {
    Json view = BuildView(context, build);
    view["tags"] = tags[build.uid];
    return view;
  });
}

Result<Reply> DeleteTemplate(const Context& context) {
  const Result<Builds> builds = BuildsOf(context, context.id);
  if (!builds) return DeleteSnapshot(context);
  for (const BuildPtr& build : *builds) {
    context.Audit(Build::kKind, *build);
    TRY(context.client.Remove({kBuilds, build->ns, build->name}, {.uid = build->uid}));
  }
  context.AwaitCache([&] { return !BuildsOf(context, context.id); });
  return Reply{};
}

Result<Reply> ListTags(const Context& context) {
  Json view = Json::array();
  for (const auto& [tag, build] : ResolveTags(TRY(BuildsOf(context, context.id)))) {
    view.push_back(
        {{"tag", tag}, {"buildID", build->uid}, {"createdAt", kube::FormatTime(build->created)}});
  }
  return Reply{200, kube::Serialize(view)};
}

Result<Reply> AssignTags(const Context& context) {
  const TemplateRef ref(StringAt(context.body, {"target"}));
  const BuildPtr build = TRY(Resolve(context, ref));
  TRY(MoveTags(context, ref.name, build));
  return Reply{
      201, kube::Serialize({{"tags", kube::At(context.body, {"tags"})}, {"buildID", build->uid}})};
}

Result<Reply> RemoveTags(const Context& context) {
  TRY(MoveTags(context, StringAt(context.body, {"name"}), nullptr));
  return Reply{};
}

}  // namespace ramet::op::e2b
