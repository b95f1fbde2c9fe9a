// The runtime of the cpu backend, which is compiled once and linked to every kernel.
// This file has the calls that runtime.py makes, and the faults that a kernel raises itself.
#include <fenv.h>

#include "async_copy.h"
#include "launch.h"
#include "memory.h"
#include "scheduler.h"
#include "signals.h"
#include "warp.h"

// What -fsanitize=alignment, integer-divide-by-zero and return tell their handlers.
struct SourceLocation {
  const char* file;
  uint32_t line, column;

  Phrase name() const { return name_place({file, int(line)}); }
};

struct TypeMismatch {
  SourceLocation location;
  const void* type;
  uint8_t log_alignment;
};

extern "C" {

// Prepares a launch. megnb_resume then runs it, and megnb_end must follow in any case.
EXPORT bool megnb_begin(const Launch* next) {
  launch = *next;
  megnb_report.printed_bytes = 0;
  in_libc = false;
  if (!stacks.reset(launch.block.x * launch.block.y * launch.block.z)) return false;
  if (!shared_memory.begin_launch()) return false;
  forget_hits();
  arrange_threads();
  paused_context = stacks.start(run_threads);
  return signals.take();
}

EXPORT Status megnb_resume() {
  fenv_t callers;  // which may flush subnormals, as after torch.set_flush_denormal
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  switch_context(&host_context, paused_context);
  fesetenv(&callers);
  return status;
}

EXPORT void megnb_trace() { start_tracing(); }

EXPORT void megnb_end() {
  signals.give_back();
  stop_tracing();
  if (status == kDone) return;
  shared_memory.forget();
  for (CopyQueue& queue : copy_queues) queue.oldest = queue.next;
}

EXPORT void __ubsan_handle_type_mismatch_v1_abort(const TypeMismatch* data, uintptr_t address) {
  refuse_misaligned(address, size_t(1) << data->log_alignment,
                    Phrase("the access at %s", data->location.name().text).text);
}

EXPORT void __ubsan_handle_divrem_overflow_abort(const SourceLocation* location) {
  fault("division", "it divides an integer by zero at %s", location->name().text);
}

EXPORT void __ubsan_handle_missing_return(const SourceLocation* location) {
  fault("trap", "the function at %s ends without returning a value", location->name().text);
}
}

void megnb_host::fail_alignment(const void* address, size_t alignment) {
  refuse_misaligned(uintptr_t(address), alignment, "the access");
}

void megnb_host::trap(Place place) {
  fault("trap", "it calls __trap() at %s", name_place(place).text);
}

void megnb_host::fail_assertion(const char* condition, Place place) {
  fault("assert", "`%s` is false at %s", condition, name_place(place).text);
}

int megnb_host::print(const char* format, ...) {
  const int room = sizeof megnb_report.printed - megnb_report.printed_bytes;
  va_list values;
  va_start(values, format);
  in_libc = true;
  const int bytes =
      vsnprintf(megnb_report.printed + megnb_report.printed_bytes, room, format, values);
  if (bytes > 0 && bytes < room) megnb_report.printed_bytes += bytes;
  in_libc = false;
  va_end(values);
  return bytes;
}
