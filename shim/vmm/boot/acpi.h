#pragma once

#include <cstdint>
#include <string>

namespace ramet::vmm {

// The tables of a hardware-reduced ACPI machine, to be put at kAcpiAddress. The RSDP comes first.
std::string MakeAcpiTables(uint32_t cpus);

}  // namespace ramet::vmm
