// <linux/kvm.h>, for C++. Linux 6.1's headers put an empty structure before each flexible array.
// In C++ that takes room, which changes the structures' sizes and so the numbers of their ioctls.
#pragma once

#include <linux/stddef.h>

#undef __DECLARE_FLEX_ARRAY
// NOLINTNEXTLINE
#define __DECLARE_FLEX_ARRAY(type, name) type name[]

#include <linux/kvm.h>

static_assert(KVM_GET_SUPPORTED_CPUID == 0xc008ae05);

// From Linux 6.11, which is newer than Debian 12's headers.
#ifndef KVM_PRE_FAULT_MEMORY
struct kvm_pre_fault_memory {
  __u64 gpa;
  __u64 size;
  __u64 flags;
  __u64 padding[5];
};
#define KVM_PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct kvm_pre_fault_memory)
#endif
