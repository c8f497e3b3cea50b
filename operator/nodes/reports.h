// How a HuskClient keeps one kind of its husk's reports, by id.
#pragma once

#include <map>

#include "operator/nodes/husk_client.h"

namespace ramet::op {

template <typename Report>
using Reports = std::map<std::string, HuskClient::Cached<Report>>;

template <typename Report>
HuskClient::Cached<Report> Lookup(const Reports<Report>& reports, const std::string& id) {
  const auto found = reports.find(id);
  return found == reports.end() ? nullptr : found->second;
}

template <typename Report>
std::vector<HuskClient::Cached<Report>> Values(const Reports<Report>& reports) {
  std::vector<HuskClient::Cached<Report>> values;
  for (const auto& [id, report] : reports) values.push_back(report);
  return values;
}

// Applies one kind's part of an update, and adds the ids that it names to `ids`.
template <typename Report>
void Merge(Reports<Report>& reports, const auto& deleted, const auto& updated,
           std::vector<std::string>& ids) {
  for (const husk::Ref& ref : deleted) reports.erase(ids.emplace_back(ref.id()));
  for (const auto& message : updated) {
    reports[ids.emplace_back(message.ref().id())] = std::make_shared<Report>(Report{message});
  }
}

}  // namespace ramet::op
