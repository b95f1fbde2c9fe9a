// Fibers: stacks, and a switch between them that is a hundred times as fast as swapcontext.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

// Pushes the callee-saved registers, stores the stack pointer in *from, and resumes `to`.
extern "C" __attribute__((visibility("hidden"))) void switch_context(void** from, void* to);

#if defined(__x86_64__)
constexpr int kFrameWords = 8, kReturnWord = 6;
asm(R"(
  .pushsection .text
  .globl switch_context
  .hidden switch_context
switch_context:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#elif defined(__aarch64__)
constexpr int kFrameWords = 20, kReturnWord = 11;
asm(R"(
  .pushsection .text
  .balign 4
  .globl switch_context
  .hidden switch_context
switch_context:
  sub sp, sp, #160
  stp x19, x20, [sp, #0];  stp x21, x22, [sp, #16];  stp x23, x24, [sp, #32]
  stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64];  stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96];   stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]
  stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, #0];  ldp x21, x22, [sp, #16];  ldp x23, x24, [sp, #32]
  ldp x25, x26, [sp, #48]; ldp x27, x28, [sp, #64];  ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96];   ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]
  ldp d14, d15, [sp, #144]
  add sp, sp, #160
  ret
  .popsection
)");
#endif

constexpr int kMaxThreads = 1024;

// A stack for each thread of a block. Pages cost nothing until they are touched.
class Stacks {
 public:
  static constexpr size_t kGuardBytes = 128 << 10;
  // CUDA's 512 KiB of local memory, and room for the stagger and for a signal's frame.
  static constexpr size_t kSlotBytes = kGuardBytes + (640 << 10);
  static constexpr size_t kBytes = kMaxThreads * kSlotBytes;

  // Makes sure that there are `count` stacks, and marks them all as free.
  bool reset(int count) {
    if (!base_) {
      void* mapped =
          mmap(nullptr, kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (mapped == MAP_FAILED) return false;
      base_ = uintptr_t(mapped);
    }
    for (; usable_ < count; ++usable_) {
      void* bottom = reinterpret_cast<void*>(base_ + usable_ * kSlotBytes + kGuardBytes);
      if (mprotect(bottom, kSlotBytes - kGuardBytes, PROT_READ | PROT_WRITE)) return false;
    }
    for (free_count_ = 0; free_count_ < count; ++free_count_) {
      free_[free_count_] = count - 1 - free_count_;
    }
    return true;
  }

  // Returns a context that calls `body` on a free stack.
  void* start(void (*body)()) {
    const int slot = free_[--free_count_];
    const size_t stagger = slot % 64 * 1088;  // or all tops would compete for one cache set
    void** frame = reinterpret_cast<void**>(base_ + (slot + 1) * kSlotBytes - stagger);
    frame -= kFrameWords;
    frame[kReturnWord] = reinterpret_cast<void*>(body);
    return frame;
  }

  void release(const void* inside) {
    free_[free_count_++] = (uintptr_t(inside) - base_) / kSlotBytes;
  }

  bool hold(uintptr_t address) const { return address - base_ < kBytes; }

 private:
  uintptr_t base_;
  int usable_, free_count_;
  int free_[kMaxThreads];
};

static Stacks stacks;
