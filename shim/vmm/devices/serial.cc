#include "shim/vmm/devices/serial.h"

#include <linux/serial_reg.h>

#include <utility>

namespace ramet::vmm {
namespace {

constexpr size_t kMaxLineBytes = 1024;

}  // namespace

uint8_t Serial::Read(uint16_t offset) {
  const std::scoped_lock lock(mutex_);
  if ((state_.line_control() & UART_LCR_DLAB) != 0 && offset <= UART_DLM) {
    return state_.divisor() >> (8 * offset);
  }
  switch (offset) {
    case UART_IER:
      return state_.interrupt_enable();
    case UART_IIR: {
      const bool pending = state_.transmit_interrupt();
      state_.set_transmit_interrupt(false);
      return pending ? UART_IIR_THRI : UART_IIR_NO_INT;
    }
    case UART_LCR:
      return state_.line_control();
    case UART_MCR:
      return state_.modem_control();
    case UART_LSR:
      return UART_LSR_TEMT | UART_LSR_THRE;
    case UART_MSR:
      return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
    case UART_SCR:
      return state_.scratch();
    default:
      return 0;
  }
}

void Serial::Write(uint16_t offset, uint8_t value) {
  const std::scoped_lock lock(mutex_);
  if ((state_.line_control() & UART_LCR_DLAB) != 0 && offset <= UART_DLM) {
    state_.set_divisor((state_.divisor() & (0xff00 >> (8 * offset))) | value << (8 * offset));
    return;
  }
  switch (offset) {
    case UART_TX:
      if (value != '\r') line_ += static_cast<char>(value);
      if (value == '\n' || line_.size() == kMaxLineBytes) output_(std::exchange(line_, {}));
      SignalEmpty();
      break;
    case UART_IER:
      state_.set_interrupt_enable(value & 0x0f);
      SignalEmpty();
      break;
    case UART_LCR:
      state_.set_line_control(value);
      break;
    case UART_MCR:
      state_.set_modem_control(value);
      break;
    case UART_SCR:
      state_.set_scratch(value);
      break;
    default:
      break;
  }
}

void Serial::SignalEmpty() {
  state_.set_transmit_interrupt((state_.interrupt_enable() & UART_IER_THRI) != 0);
  if (state_.transmit_interrupt()) interrupt_();
}

snapshot::Serial Serial::Save() {
  const std::scoped_lock lock(mutex_);
  return state_;
}

void Serial::Restore(const snapshot::Serial& state) {
  const std::scoped_lock lock(mutex_);
  state_ = state;
  if (state_.transmit_interrupt()) interrupt_();
}

}  // namespace ramet::vmm
