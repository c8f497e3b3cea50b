#include <numeric>

#include "shim/vmm/boot/acpi.h"
#include "shim/vmm/boot/pvh.h"
#include "test/unit/results.h"

namespace ramet::vmm {
namespace {

using testing::HasSubstr;

template <typename T>
T At(std::string_view bytes, size_t offset) {
  T value;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

uint8_t Sum(std::string_view bytes) { return std::accumulate(bytes.begin(), bytes.end(), 0); }

TEST(Acpi, EveryTableIsReachableAndSumsToZero) {
  const std::string all = MakeAcpiTables(8);
  const auto table = [&](uint64_t address, const char* signature) {
    const std::string bytes =
        all.substr(address - kAcpiAddress, At<uint32_t>(all, address - kAcpiAddress + 4));
    EXPECT_EQ(bytes.substr(0, 4), signature);
    EXPECT_EQ(Sum(bytes), 0) << signature;
    return bytes;
  };
  EXPECT_EQ(Sum(all.substr(0, 20)), 0);
  EXPECT_EQ(Sum(all.substr(0, 36)), 0);
  const std::string xsdt = table(At<uint64_t>(all, 24), "XSDT");
  table(At<uint64_t>(table(At<uint64_t>(xsdt, 36), "FACP"), 140), "DSDT");
  EXPECT_EQ(table(At<uint64_t>(xsdt, 44), "APIC").size(), 44 + 8 * 8 + 12);
}

TEST(Pvh, SaysWhatIsWrongWithAKernel) {
  std::vector<char> ram(4 << 20);
  const auto error = [&](const std::string& kernel) {
    return ErrorOf(LoadLinux({.kernel = kernel}, GuestView(ram)));
  };
  EXPECT_THAT(error("MZ"), HasSubstr("not bzImage"));
  EXPECT_THAT(error("\177ELF"), HasSubstr("cut short"));
  EXPECT_THAT(error("\177ELF" + std::string(100, '\0')), HasSubstr("CONFIG_PVH"));
}

}  // namespace
}  // namespace ramet::vmm
