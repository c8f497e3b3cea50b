// E2B's templates. One is a name that TemplateBuilds have, or else a pool or a Branch.
#pragma once

#include "operator/gateway/e2b/context.h"

namespace ramet::op::e2b {

// "name", or "name:tag". A build's UID will do as a tag.
struct TemplateRef {
  explicit TemplateRef(const std::string& text);
  std::string name;
  std::string tag;
};

// What `status` calls the state of a build: waiting, building, ready or error.
const char* StateOf(const Build& build);

// In templates.cc.
// The source of a Sandbox that starts from "name" or "name:tag".
Result<kube::Json> SourceOf(const Context& context, const std::string& reference);
Result<Reply> FindAlias(const Context& context);
Result<Reply> ListTemplates(const Context& context);
Result<Reply> DescribeTemplate(const Context& context);
Result<Reply> ListBuilds(const Context& context);
Result<Reply> DeleteTemplate(const Context& context);
Result<Reply> ListTags(const Context& context);
Result<Reply> AssignTags(const Context& context);
Result<Reply> RemoveTags(const Context& context);

// In builds.cc, in the order in which a client calls them.
Result<Reply> RequestBuild(const Context& context);
Result<Reply> OfferUpload(const Context& context);
Result<Reply> StartBuild(const Context& context);
Result<Reply> DescribeBuild(const Context& context);

// In recipe.cc. What the body of StartBuild asks for, but for its source.
Result<Recipe> ParseRecipe(const kube::Json& body);
// The contents of a pull secret for fromImageRegistry, or empty.
Result<std::string> ParseRegistryLogin(const kube::Json& body);

}  // namespace ramet::op::e2b
