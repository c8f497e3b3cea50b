#include "shim/vmm/boot/pvh.h"

#include <elf.h>

#include <array>
#include <optional>

#include "shim/vmm/boot/acpi.h"

namespace ramet::vmm {
namespace {

constexpr uint32_t kEntryNote = 18;
constexpr size_t kMaxCommandLine = 2047;

// Xen's public/arch-x86/hvm/start_info.h, with the lists that it points to.
struct StartInfo {
  struct Module {
    uint64_t address, size, command_line = 0, reserved = 0;
  };
  struct Region {
    uint64_t address, size;
    uint32_t type, reserved = 0;
  };
  uint32_t magic = 0x336ec578, version = 1, flags = 0, module_count = 1;
  uint64_t modules_address = kStartInfoAddress + offsetof(StartInfo, initramfs);
  uint64_t command_line_address = kCommandLineAddress;
  uint64_t rsdp_address = kAcpiAddress;
  uint64_t regions_address = kStartInfoAddress + offsetof(StartInfo, regions);
  uint32_t region_count = 0, reserved = 0;
  Module initramfs;
  std::array<Region, 4> regions;
};

Result<std::string_view> Part(std::string_view file, uint64_t offset, uint64_t size) {
  if (offset > file.size() || size > file.size() - offset) return Fail("the file is cut short");
  return file.substr(offset, size);
}

template <typename T>
Result<T> ReadAt(std::string_view file, uint64_t offset) {
  T value;
  TRY(Part(file, offset, sizeof value)).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::optional<uint32_t> FindEntry(std::string_view notes) {
  const auto padded = [](uint64_t size) { return (size + 3) / 4 * 4; };
  for (uint64_t at = 0; const Result<Elf64_Nhdr> note = ReadAt<Elf64_Nhdr>(notes, at);) {
    const uint64_t name = at + sizeof(Elf64_Nhdr);
    const uint64_t value = name + padded(note->n_namesz);
    const Result<uint32_t> entry = ReadAt<uint32_t>(notes, value);
    if (entry && note->n_type == kEntryNote && notes.substr(name, 3) == "Xen") return *entry;
    at = value + padded(note->n_descsz);
  }
  return std::nullopt;
}

struct Kernel {
  uint64_t entry = 0;
  uint64_t end = 0;
};

Result<Kernel> LoadKernel(std::string_view file, const GuestView& memory) {
  if (!file.starts_with(ELFMAG)) return Fail("it is not an ELF file; give vmlinux, not bzImage");
  const auto header = TRY(ReadAt<Elf64_Ehdr>(file, 0));
  Kernel kernel;
  for (size_t i = 0; i < header.e_phnum; ++i) {
    const auto segment = TRY(ReadAt<Elf64_Phdr>(file, header.e_phoff + i * sizeof(Elf64_Phdr)));
    const std::string_view contents = TRY(Part(file, segment.p_offset, segment.p_filesz));
    if (segment.p_type == PT_NOTE) kernel.entry = FindEntry(contents).value_or(kernel.entry);
    if (segment.p_type != PT_LOAD) continue;
    TRY(memory.Write(segment.p_paddr, contents));
    kernel.end = std::max(kernel.end, segment.p_paddr + segment.p_memsz);
  }
  if (kernel.entry == 0) return Fail("it has no PVH entry point; build it with CONFIG_PVH");
  return kernel;
}

}  // namespace

Result<uint64_t> LoadLinux(const BootImage& image, const GuestView& memory) {
  const Kernel kernel = TRY(LoadKernel(image.kernel, memory).In("load the kernel"));
  // Linux grows its heap just past its end before it reserves the initramfs.
  const uint64_t initramfs = (kernel.end + (uint64_t{2} << 20)) & ~uint64_t{0xfff};
  TRY(memory.Write(initramfs, image.initramfs).In("load the initramfs"));
  if (image.command_line.size() > kMaxCommandLine) {
    return Fail("the kernel's command line is longer than ", kMaxCommandLine, " bytes");
  }
  TRY(memory.Write(kCommandLineAddress, image.command_line));
  TRY(memory.Write(kAcpiAddress, MakeAcpiTables(image.cpus)));

  constexpr uint32_t kRam = 1, kReserved = 2;
  const StartInfo info{.region_count = memory.high().empty() ? 3U : 4U,
                       .initramfs = {initramfs, image.initramfs.size()},
                       .regions = {{{0, kReservedStart, kRam},
                                    {kReservedStart, kKernelFloor - kReservedStart, kReserved},
                                    {kKernelFloor, memory.low().size() - kKernelFloor, kRam},
                                    {kHoleEnd, memory.high().size(), kRam}}}};
  TRY(memory.Write(kStartInfoAddress, BytesOf(info)));
  return kernel.entry;
}

}  // namespace ramet::vmm
