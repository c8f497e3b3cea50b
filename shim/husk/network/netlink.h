// Requests to the kernel, in the calling thread's network namespace.
#pragma once

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>

#include <functional>
#include <memory>

#include "lib/base/fd.h"

namespace ramet::husk::netlink {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// For what a function of libnl's has returned.
inline Result<> Check(int status, std::string_view operation) {
  if (status < 0) return Fail(operation, ": ", nl_geterror(status));
  return {};
}

inline Result<Owned<nl_sock>> Connect(int protocol) {
  Owned<nl_sock> socket(nl_socket_alloc(), nl_socket_free);
  TRY(Check(nl_connect(socket.get(), protocol), "open a netlink socket"));
  return socket;
}

template <typename Header>
Owned<nl_msg> Message(int type, int flags, Header header) {
  Owned<nl_msg> message(nlmsg_alloc_simple(type, flags), nlmsg_free);
  nlmsg_append(message.get(), &header, sizeof header, NLMSG_ALIGNTO);
  return message;
}

// Sends a request and passes on each of its replies.
inline Result<> Ask(nl_sock* socket, const Owned<nl_msg>& request,
                    std::function<void(nlmsghdr*)> read) {
  const auto forward = [](nl_msg* reply, void* function) -> int {
    (*static_cast<std::function<void(nlmsghdr*)>*>(function))(nlmsg_hdr(reply));
    return NL_OK;
  };
  nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, forward, &read);
  TRY(Check(nl_send_auto(socket, request.get()), "ask the kernel"));
  return Check(nl_recvmsgs_default(socket), "read the kernel's answer");
}

// A socket that gets the notices of that group.
inline Result<Fd> Subscribe(int protocol, int group) {
  const Owned<nl_sock> socket = TRY(Connect(protocol));
  TRY(Check(nl_socket_add_membership(socket.get(), group), "watch the kernel's network"));
  return Duplicate(nl_socket_get_fd(socket.get()));
}

}  // namespace ramet::husk::netlink
