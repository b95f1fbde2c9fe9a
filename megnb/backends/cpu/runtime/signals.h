// While a kernel runs, its crashes become faults, and a timer pauses it so that Python can notice
// Ctrl-C or an endless loop. The process gets its own handlers back when the launch ends.
#pragma once

#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "launch.h"

class Signals {
 public:
  bool take() {
    owner_ = pthread_self();
    sigevent event = {};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = kTimerSignal;
    event._sigev_un._tid = syscall(SYS_gettid);
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer_)) return false;

    const stack_t stack = {crash_stack_, 0, sizeof crash_stack_};
    sigaltstack(&stack, &old_stack_);
    for (int number : kTaken) {
      struct sigaction action = {};
      action.sa_sigaction = number == kTimerSignal ? on_timer : on_crash;
      // Handlers leave by a switch, which would keep a deferred signal blocked.
      action.sa_flags = SA_SIGINFO | SA_NODEFER;
      action.sa_flags |= number == kTimerSignal ? SA_RESTART : SA_ONSTACK;
      sigaction(number, &action, &old_actions_[number]);
    }
    const itimerspec period = {{0, kPauseNanoseconds}, {0, kPauseNanoseconds}};
    syscall(SYS_timer_settime, timer_, 0, &period, nullptr);
    return taken_ = true;
  }

  void give_back() {
    if (!taken_) return;
    taken_ = false;
    syscall(SYS_timer_delete, timer_);
    for (int number : kTaken) sigaction(number, &old_actions_[number], nullptr);
    sigaltstack(&old_stack_, nullptr);
  }

 private:
  static constexpr int kTimerSignal = SIGURG;  // ignored by default, so a late one does no harm
  static constexpr int kTaken[] = {kTimerSignal, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
  static constexpr long kPauseNanoseconds = 50'000'000;

  static bool is_kernels() { return in_kernel && pthread_equal(pthread_self(), owner_); }

  static void on_timer(int, siginfo_t*, void*) {
    if (is_kernels() && !in_libc) return_to_host(kPaused);
  }

  static void on_crash(int number, siginfo_t* info, void*) {
    if (!is_kernels()) {
      sigaction(number, &old_actions_[number], nullptr);  // the instruction will crash again
    } else if (number == SIGFPE) {
      fault("division", "it divides the most negative integer by -1");
    } else if (number == SIGILL || number == SIGTRAP) {
      fault("trap", "it reached code that must never run");
    } else if (stacks.hold(uintptr_t(info->si_addr))) {
      fault("stack-overflow", "it needs more than the 512 KiB of local memory that CUDA allows");
    } else {
      megnb_report.instruction = nullptr;
      fault("out-of-bounds", "it touches address %p, as after overrunning a local array",
            info->si_addr);
    }
  }

  static inline pthread_t owner_;
  static inline struct sigaction old_actions_[NSIG];
  bool taken_;
  int timer_;
  stack_t old_stack_;
  char crash_stack_[256 << 10];
};

static Signals signals;
