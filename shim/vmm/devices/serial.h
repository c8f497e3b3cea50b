// A 16450 UART that only transmits.
#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "proto/snapshot.pb.h"

namespace ramet::vmm {

// Thread-safe.
class Serial {
 public:
  static constexpr uint16_t kPorts = 8;

  // `output` gets a line at a time.
  Serial(std::function<void(std::string_view)> output, std::function<void()> interrupt)
      : output_(std::move(output)), interrupt_(std::move(interrupt)) {}

  uint8_t Read(uint16_t offset);
  void Write(uint16_t offset, uint8_t value);

  snapshot::Serial Save();
  void Restore(const snapshot::Serial& state);

 private:
  void SignalEmpty();

  const std::function<void(std::string_view)> output_;
  const std::function<void()> interrupt_;
  std::mutex mutex_;  // Guards the rest.
  snapshot::Serial state_;
  std::string line_;
};

}  // namespace ramet::vmm
