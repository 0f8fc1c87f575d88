#include "runtime/host/posix/bus_errors.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "runtime/host/locks.hpp"

namespace depute {

// An entry of the handler's list. The handler takes no lock, so entries are reused, never freed.
struct GuardedRange {
  // `end` is 0 while the entry is free.
  std::atomic<uintptr_t> begin{0}, end{0};
  std::atomic<bool> faulted{false};
  GuardedRange* next = nullptr;
};

namespace {

std::atomic<GuardedRange*> ranges{nullptr};
std::atomic<uintptr_t> page_size{0};

bool replace_with_zeros(uintptr_t address) {
  for (GuardedRange* range = ranges; range; range = range->next) {
    const uintptr_t begin = range->begin, end = range->end;
    // The second read of `begin` notices an entry that another thread is reusing.
    if (address < begin || address >= end || begin != range->begin) continue;
    range->faulted = true;
    const uintptr_t first = address / page_size * page_size;
    return mmap(reinterpret_cast<void*>(first), end - first, PROT_READ,
                MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0) != MAP_FAILED;
  }
  return false;
}

// Tells a real memory fault from a SIGBUS that was sent with kill or raise.
bool is_fault(const siginfo_t& info) {
  return info.si_code == BUS_ADRERR || info.si_code == BUS_OBJERR || info.si_code == BUS_ADRALN;
}

// Does what the system would have done if `action` were still installed.
void forward(struct sigaction& action, siginfo_t* info, void* context) {
  const struct sigaction taken = action;
  if (taken.sa_handler == SIG_IGN && !is_fault(*info)) return;
  if (taken.sa_handler == SIG_DFL || taken.sa_handler == SIG_IGN) {
    signal(SIGBUS, SIG_DFL);
    // A real fault recurs when the handler returns, so the core dump shows its true address.
    if (!is_fault(*info)) raise(SIGBUS);
    return;
  }
  if (taken.sa_flags & SA_RESETHAND) action.sa_handler = SIG_DFL;
  sigset_t blocked = taken.sa_mask, before;
  if (!(taken.sa_flags & SA_NODEFER)) sigaddset(&blocked, SIGBUS);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  if (taken.sa_flags & SA_SIGINFO) {
    taken.sa_sigaction(SIGBUS, info, context);
  } else {
    taken.sa_handler(SIGBUS);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

// Another handler, such as Python's faulthandler, may replace ours and forward to it. If we then
// reinstalled the same function, the two would forward to each other forever. So there is a
// separate instance of `handle` for each handler that we displace.
constexpr size_t kMaxDisplaced = 8;
struct sigaction displaced[kMaxDisplaced];
size_t displaced_count = 0;

template <size_t Index>
void handle(int, siginfo_t* info, void* context) {
  const int saved = errno;
  const bool ours =
      is_fault(*info) && replace_with_zeros(reinterpret_cast<uintptr_t>(info->si_addr));
  errno = saved;
  if (!ours) forward(displaced[Index], info, context);
}

using Handler = void (*)(int, siginfo_t*, void*);
constexpr Handler kHandlers[kMaxDisplaced] = {handle<0>, handle<1>, handle<2>, handle<3>,
                                              handle<4>, handle<5>, handle<6>, handle<7>};

bool is_installed(struct sigaction& current) {
  sigaction(SIGBUS, nullptr, &current);
  return std::count(kHandlers, kHandlers + kMaxDisplaced, current.sa_sigaction);
}

}  // namespace

void install_bus_error_handler() {
  struct sigaction current{};
  if (is_installed(current)) return;
  const std::lock_guard lock(process_mutex());
  if (is_installed(current)) return;
  size_t index = 0;
  while (index < displaced_count && displaced[index].sa_handler != current.sa_handler) ++index;
  if (index == kMaxDisplaced) return;
  displaced[index] = current;
  displaced_count = std::max(displaced_count, index + 1);
  struct sigaction ours{};
  ours.sa_sigaction = kHandlers[index];
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | (current.sa_flags & SA_RESTART);
  sigemptyset(&ours.sa_mask);
  sigaction(SIGBUS, &ours, nullptr);
}

BusErrorGuard::BusErrorGuard(depute_bytes mapping) {
  page_size = sysconf(_SC_PAGESIZE);
  install_bus_error_handler();
  const std::lock_guard lock(process_mutex());
  for (range_ = ranges; range_ && range_->end;) range_ = range_->next;
  if (!range_) {
    range_ = new GuardedRange;
    range_->next = ranges;
    ranges = range_;
  }
  range_->faulted = false;
  range_->begin = reinterpret_cast<uintptr_t>(mapping.data);
  range_->end = range_->begin + mapping.size;
}

BusErrorGuard::~BusErrorGuard() { range_->end = 0; }

bool BusErrorGuard::faulted() const { return range_->faulted; }

}  // namespace depute
