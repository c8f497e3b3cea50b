#include "operator/api/addresses.h"

#include <arpa/inet.h>

#include <nlohmann/json.hpp>

namespace ramet::op {

void AppendIpv4(const kube::Json& given, std::vector<std::string>& ranges) {
  for (const kube::Json& item : given) {
    std::string text = kube::StringAt(item, {});
    if (in_addr address{};
        inet_pton(AF_INET, text.substr(0, text.find('/')).c_str(), &address) == 1)
      ranges.push_back(std::move(text));
  }
}

}  // namespace ramet::op
