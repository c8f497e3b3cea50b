#include "shim/vmm/boot/acpi.h"

#include <numeric>

#include "dsdt.hex"
#include "shim/vmm/guest_view.h"

// Offsets and values are from chapter 5 of the ACPI specification, version 6.
namespace ramet::vmm {
namespace {

constexpr size_t kTableHeaderBytes = 36;

template <typename T>
void Put(std::string& table, size_t offset, T value) {
  table.resize(std::max(table.size(), offset + sizeof value));
  table.replace(offset, sizeof value, BytesOf(value));
}

uint8_t Checksum(std::string_view bytes) {
  return static_cast<uint8_t>(-std::accumulate(bytes.begin(), bytes.end(), 0));
}

std::string WithHeader(std::string_view signature, uint8_t revision, std::string table) {
  table.replace(0, 4, signature);
  Put(table, 4, static_cast<uint32_t>(table.size()));
  Put(table, 8, revision);
  table.replace(10, 14, "RAMET RAMETVMM");
  Put(table, 9, Checksum(table));
  return table;
}

std::string Fadt(uint64_t dsdt) {
  constexpr uint16_t kNoVga = 1 << 2, kNoCmosClock = 1 << 5;
  constexpr uint32_t kNoFixedButtons = 3 << 4, kHardwareReduced = 1 << 20;
  std::string table(276, '\0');
  Put<uint16_t>(table, 109, kNoVga | kNoCmosClock);
  Put(table, 112, kNoFixedButtons | kHardwareReduced);
  Put(table, 140, dsdt);
  // The sleep control and status registers: a byte of I/O space.
  for (const size_t offset : {244, 256}) {
    Put<uint32_t>(table, offset, 0x01000801);
    Put<uint64_t>(table, offset + 4, kSleepPort);
  }
  return WithHeader("FACP", 6, table);
}

std::string Madt(uint32_t cpus) {
  struct LocalApic {
    uint8_t type = 0, length = 8, processor, id;
    uint32_t enabled = 1;
  };
  struct IoApic {
    uint8_t type = 1, length = 12, id = 0, reserved = 0;
    uint32_t address = kIoApicAddress, first_line = 0;
  };
  std::string table(kTableHeaderBytes + 8, '\0');
  Put(table, kTableHeaderBytes, kLocalApicAddress);
  for (uint32_t cpu = 0; cpu < cpus; ++cpu) {
    const auto id = static_cast<uint8_t>(cpu);
    table += BytesOf(LocalApic{.processor = id, .id = id});
  }
  table += BytesOf(IoApic{});
  return WithHeader("APIC", 5, table);
}

std::string Rsdp(uint64_t xsdt) {
  std::string pointer = "RSD PTR ";
  pointer.resize(36);
  pointer.replace(9, 6, "RAMET ");
  Put<uint8_t>(pointer, 15, 2);
  Put<uint32_t>(pointer, 20, pointer.size());
  Put(pointer, 24, xsdt);
  Put(pointer, 8, Checksum(pointer.substr(0, 20)));
  Put(pointer, 32, Checksum(pointer));
  return pointer;
}

}  // namespace

std::string MakeAcpiTables(uint32_t cpus) {
  std::string tables = Rsdp(0);
  const auto add = [&](std::string_view table) {
    tables.resize((tables.size() + 15) / 16 * 16);
    const uint64_t address = kAcpiAddress + tables.size();
    tables += table;
    return address;
  };
  std::string xsdt;
  Put(xsdt, kTableHeaderBytes, add(Fadt(add(BytesOf(dsdt_aml_code)))));
  Put(xsdt, kTableHeaderBytes + 8, add(Madt(cpus)));
  const std::string rsdp = Rsdp(add(WithHeader("XSDT", 1, xsdt)));
  return tables.replace(0, rsdp.size(), rsdp);
}

}  // namespace ramet::vmm
