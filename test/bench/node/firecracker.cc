// Firecracker, driven over its HTTP API.
#include <unistd.h>

#include "shim/husk/vmm/boot.h"
#include "test/bench/node/peer.h"
#include "test/bench/node/scenarios.h"

namespace ramet::bench {
namespace {

class Firecracker final : public Peer {
 public:
  Firecracker(const PeerSetup& setup, int number)
      : setup_(setup),
        tap_(PeerTap(number)),
        vsock_(Cat(setup.directory, "/vsock-", number)),
        state_(setup.directory + "/state"),
        ram_(setup.directory + "/ram") {}

  Result<> Start() {
    const std::string socket = vsock_ + ".api";
    return Launch({setup_.program, "--api-sock", socket, "--level", "error"}, socket);
  }

  Result<> Boot() override {
    const husk::Options& options = setup_.options;
    TRY(Call("PUT /machine-config",
             Cat(R"({"vcpu_count":1,"mem_size_mib":)", kGuestMebibytes, "}")));
    TRY(Call(
        "PUT /boot-source",
        Cat(R"({"kernel_image_path":")", options.kernel, R"(","initrd_path":")", options.initramfs,
            R"(","boot_args":")", husk::KernelArguments(options), R"("})")));
    TRY(Call("PUT /drives/disk", Cat(R"({"drive_id":"disk","is_root_device":false,)",
                                     R"("path_on_host":")", setup_.disk, R"("})")));
    TRY(Call("PUT /network-interfaces/net", Interface()));
    TRY(Call("PUT /vsock", Cat(R"({"guest_cid":3,"uds_path":")", vsock_, R"("})")));
    return Call("PUT /actions", R"({"action_type":"InstanceStart"})");
  }

  Result<> Save() override {
    unlink(ram_.c_str());
    TRY(Call("PATCH /vm", R"({"state":"Paused"})"));
    // Without dirty tracking, a Diff is all of the pages that the guest has touched and no others,
    // which makes it the quicker of the two kinds.
    TRY(Call("PUT /snapshot/create", Cat(R"({"snapshot_type":"Diff","snapshot_path":")", state_,
                                         R"(","mem_file_path":")", ram_, R"("})")));
    return setup_.frozen ? Result<>() : Call("PATCH /vm", R"({"state":"Resumed"})");
  }

  Result<> Restore() override {
    return Call("PUT /snapshot/load",
                Cat(R"({"resume_vm":true,"snapshot_path":")", state_,
                    R"(","mem_backend":{"backend_type":"File","backend_path":")", ram_,
                    R"("},"network_overrides":[)", Interface(),
                    R"(],"vsock_override":{"uds_path":")", vsock_, R"("}})"));
  }

  Result<Fd> Dial() const override {
    Fd fd = TRY(Connect(vsock_));
    TRY(WriteAll(fd.get(), Cat("CONNECT ", int{agent::PORT}, "\n")));
    TRY(ReadUntil(fd, "\n"));
    return fd;
  }

 private:
  std::string Interface() const {
    return Cat(R"({"iface_id":"net","host_dev_name":")", tap_, R"("})");
  }

  Result<> Call(const char* route, const std::string& body) {
    TRY(WriteAll(control_.get(),
                 Cat(route, " HTTP/1.1\r\nContent-Length: ", body.size(), "\r\n\r\n", body)));
    if (TRY(ReadUntil("\r\n\r\n")).starts_with("HTTP/1.1 204")) return {};
    return Fail(route, ": ", Printable(TRY(ReadUntil("\"}"))));
  }

  const PeerSetup& setup_;
  const std::string tap_, vsock_, state_, ram_;
};

}  // namespace

Result<std::unique_ptr<Peer>> StartFirecracker(const PeerSetup& setup, int number) {
  auto firecracker = std::make_unique<Firecracker>(setup, number);
  TRY(firecracker->Start());
  return std::unique_ptr<Peer>(std::move(firecracker));
}

}  // namespace ramet::bench
