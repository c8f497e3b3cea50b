// The one link between the guests' network namespace and the node's.
//
// A guest's packet has been judged before it comes to that link, and has the link's address. So
// nothing that a CNI or an administrator does in the node's namespace can let out more, and the
// node never sees a guest's address. Ramet's table there gives such packets the node's address, and
// checks them again once a Service has sent them on.
#pragma once

#include <functional>
#include <thread>

#include "shim/husk/network/net_namespace.h"
#include "shim/husk/network/node_table.h"

namespace ramet::husk {

// Its name in the guests' namespace.
inline constexpr const char* kUplink = "uplink";

// It outlives the husk. Destruction only ends the watch that puts back what others remove.
class Uplink {
 public:
  // Called with the node's addresses before Create returns, and then on a thread whenever they may
  // have changed.
  using OnAddresses = std::function<Result<>(const std::vector<Address>&)>;

  // In the node's namespace. `guests` outlives it.
  static Result<std::unique_ptr<Uplink>> Create(const NetNamespace& guests, const AddressPlan& plan,
                                                uid_t proxy_uid, OnAddresses on_addresses);
  ~Uplink();
  static Result<> Remove();

 private:
  Uplink(const NetNamespace& guests, NodeTable table, OnAddresses on_addresses)
      : guests_(guests), table_(std::move(table)), on_addresses_(std::move(on_addresses)) {}

  Result<> Connect() const;
  Result<> MoveTapsIn(const AddressPlan& plan) const;
  void Watch(const Fd& tables, const Fd& addresses) const;

  const NetNamespace& guests_;
  const NodeTable table_;
  const OnAddresses on_addresses_;
  Fd stop_;
  std::thread watcher_;
};

}  // namespace ramet::husk
