// How the husk's coordination reaches the node's keeper: a process that holds captures, so that
// they outlive the husk.
#pragma once

#include "shim/husk/host/hypervisor.h"

namespace ramet::husk {

// It has at most one entry for each fork point, Branch or ancestor. Thread-safe.
class Keeper {
 public:
  struct Entry {
    CaptureNote note;
    // False while its VMM is still at work on the capture.
    bool settled = false;
  };

  virtual ~Keeper() = default;

  // All but the escrows.
  virtual Result<std::vector<Entry>> List() = 0;
  // For a capture that no VMM has made.
  virtual Result<> Put(const CaptureNote& note, const CaptureResult& capture) = 0;
  // Waits until the entry has settled.
  virtual Result<CaptureResult> Get(const CaptureNote& note) = 0;
  // It never waits, so callers may hold a mutex.
  virtual void Drop(const CaptureNote& note) = 0;

  // Gives a capture what only its note has.
  static void Complete(const CaptureNote& note, CaptureResult& capture) {
    capture.snapshot.metadata = note.metadata();
    capture.snapshot.gate_warning = note.gate_warning();
    snapshot::Instant& instant = *capture.snapshot.state.mutable_instant();
    instant.set_source(note.source());
    instant.set_at_unix_ns(capture.at_unix_ns);
  }

  // Completes a capture, and gives it the claim on its entry. If the capture has failed, the entry
  // is dropped.
  Result<CaptureResult> Claim(const CaptureNote& note, Result<CaptureResult> capture) {
    std::shared_ptr<void> claim(this, [this, note](void*) { Drop(note); });
    if (!capture) return capture;
    Complete(note, *capture);
    capture->claim = std::move(claim);
    return capture;
  }

 protected:
  static std::string NameOf(const CaptureNote& note) {
    if (!note.escrow_of().empty()) return "escrow/" + note.escrow_of();
    if (!note.ancestor().empty()) return "ancestor/" + note.ancestor();
    return Cat(note.for_branch() ? "branch/" : "fork/", note.ref().ns(), "/", note.ref().id());
  }
};

}  // namespace ramet::husk
