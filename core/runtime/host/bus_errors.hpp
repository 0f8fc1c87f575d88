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
  // `mapping` starts at a page, and must stay mapped for as long as the guard lives.
  explicit BusErrorGuard(depute_bytes mapping);
  BusErrorGuard(const BusErrorGuard&) = delete;
  ~BusErrorGuard();

  // Whether some of the mapping has been replaced by zeros.
  bool faulted() const;

 private:
  GuardedRange* range_;
};

// Installs the handler, or puts it back in front of one that the application has installed since.
// Every SIGBUS outside a guarded mapping goes on to the handler that ours displaced.
void install_bus_error_handler();

}  // namespace depute
