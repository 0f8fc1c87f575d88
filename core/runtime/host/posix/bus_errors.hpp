// Keeps the process alive when a file is truncated under its mapping.
//
// Reading a mapped page that the file no longer has raises SIGBUS. The handler maps zeros in its
// place and records the fault, so the read completes and the caller can report an error afterwards.
#pragma once

#include "depute/backend.h"

namespace depute {

struct GuardedRange;

class BusErrorGuard {
 public:
  // `mapping` must start at a page boundary, and stay mapped for as long as the guard lives.
  explicit BusErrorGuard(depute_bytes mapping);
  BusErrorGuard(const BusErrorGuard&) = delete;
  ~BusErrorGuard();

  // Whether a fault has replaced part of the mapping with zeros.
  bool faulted() const;

 private:
  GuardedRange* range_;
};

// Installs the SIGBUS handler, or installs it again if the application has replaced it. A SIGBUS
// outside the guarded mappings is forwarded to the handler that was there before.
void install_bus_error_handler();

}  // namespace depute
