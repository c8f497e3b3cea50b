// The guest's physical addresses, ports and interrupt lines. boot/dsdt.asl tells the guest the
// same, and every snapshot depends on them, so they never change.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ramet::vmm {

inline constexpr uint32_t kMaxCpus = 8;
inline constexpr uint64_t kMaxMemoryBytes = uint64_t{32} << 30;

// RAM starts at 0, and what doesn't fit below the hole goes on above it.
inline constexpr uint64_t kHoleStart = uint64_t{3} << 30;
inline constexpr uint64_t kHoleEnd = uint64_t{4} << 30;
// What is added after the boot lies above all of that, in at most this many ranges.
inline constexpr size_t kMaxMemoryAdditions = 16;
inline constexpr uint64_t kMemoryBlockBytes = uint64_t{128} << 20;

inline constexpr uint64_t kStartInfoAddress = 0x6000;
inline constexpr uint64_t kCommandLineAddress = 0x20000;
// From here to kKernelFloor, the guest is told that there is no RAM.
inline constexpr uint64_t kReservedStart = 0x9fc00;
// The start and the size of each added range, as 64-bit numbers.
inline constexpr uint64_t kAddedMemoryAddress = 0xde000;
inline constexpr uint64_t kGenerationIdAddress = 0xdf000;
inline constexpr uint64_t kAcpiAddress = 0xe0000;
inline constexpr uint64_t kKernelFloor = 0x100000;

inline constexpr uint64_t kVirtioAddress = 0xd0000000;
inline constexpr uint64_t kVirtioStride = 0x1000;
inline constexpr uint32_t kIoApicAddress = 0xfec00000;
inline constexpr uint32_t kLocalApicAddress = 0xfee00000;
inline constexpr uint64_t kTssAddress = 0xfffbd000;

inline constexpr uint16_t kSerialPort = 0x3f8;
inline constexpr uint16_t kSleepPort = 0x600;

// The virtio slots are vsock, rng, net, balloon, and then the disks.
inline constexpr size_t kNetSlot = 2;
inline constexpr size_t kBalloonSlot = 3;
inline constexpr size_t kFirstDiskSlot = 4;
inline constexpr size_t kMaxDisks = 14;
inline constexpr uint32_t kAddedMemoryIrq = 3;
inline constexpr uint32_t kSerialIrq = 4;
inline constexpr uint32_t kFirstVirtioIrq = 5;
inline constexpr uint32_t kGenerationIrq = 23;

}  // namespace ramet::vmm
