#include "operator/gateway/e2b/page.h"

#include <nlohmann/json.hpp>

namespace ramet::op::e2b {

Reply PageOf(const Context& context, const std::vector<const kube::Object*>& objects,
             const std::function<kube::Json(size_t)>& view) {
  constexpr uint64_t kMaxPage = 100;
  const bool ascending = context.Query("order") == "asc";
  const auto before = [&](const std::string& a, const std::string& b) {
    return ascending ? a < b : a > b;
  };
  const std::string after = context.Query("nextToken");
  std::map<std::string, size_t, decltype(before)> ordered(before);
  for (size_t i = 0; i < objects.size(); ++i) {
    std::string position = Cat(kube::FormatTime(objects[i]->created), objects[i]->uid);
    if (after.empty() || before(after, position)) ordered.emplace(std::move(position), i);
  }

  const Result<uint64_t> requested = kube::ParseQuantity(context.Query("limit"));
  const uint64_t limit = requested ? std::clamp<uint64_t>(*requested, 1, kMaxPage) : kMaxPage;
  kube::Json page = kube::Json::array();
  std::string last;
  for (const auto& [position, index] : ordered) {
    if (page.size() == limit) return {200, kube::Serialize(page), last};
    page.push_back(view(index));
    last = position;
  }
  return {200, kube::Serialize(page)};
}

}  // namespace ramet::op::e2b
