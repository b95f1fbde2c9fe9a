// The launch that is running, and how it ends. There is one at a time, which runtime.py sees to.
#pragma once

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "fiber.h"
#include "megnb_host.h"

#define EXPORT __attribute__((visibility("default")))
#define COLD __attribute__((cold, noinline))
#define INLINE inline __attribute__((always_inline))

using megnb_host::Place;

constexpr int kWarpSize = 32;
constexpr unsigned kAllLanes = ~0u;

// runtime.py mirrors Region, Launch, Report and Status.
struct Region {
  uintptr_t start;
  size_t bytes;
  const char* name;
  bool writable, shared;

  bool holds(uintptr_t address, size_t count) const {
    return address - start <= bytes && count <= bytes - (address - start);
  }
};

struct Launch {
  void (*kernel)(const void* const* arguments);
  const void* const* arguments;
  const Region* regions;
  int region_count;
  uint3 grid, block;

  const Region* begin() const { return regions; }
  const Region* end() const { return regions + region_count; }
};

struct Report {
  uint64_t progress;        // threads that ended, and words first touched while tracing
  const void* instruction;  // the last one whose access needed a closer look
  const char* cause;
  char detail[512];
  int printed_bytes;
  char printed[1 << 20];  // as large as CUDA's buffer
};

enum Status { kDone, kPaused, kFaulted };

extern "C" {
EXPORT uint3 threadIdx, blockIdx, blockDim, gridDim;
EXPORT Report megnb_report;
}

static Launch launch;
static int thread_id;  // the running thread's number in its block

static void* host_context;
static void* paused_context;
static volatile Status status;
static volatile bool in_kernel;
static volatile bool in_libc;  // which may hold a lock that Python needs

static void return_to_host(Status why) {
  in_kernel = false;
  status = why;
  switch_context(&paused_context, host_context);
  in_kernel = true;
}

[[noreturn]] COLD __attribute__((format(printf, 2, 3))) static void fault(const char* cause,
                                                                          const char* format, ...) {
  in_kernel = false;
  va_list values;
  va_start(values, format);
  vsnprintf(megnb_report.detail, sizeof megnb_report.detail, format, values);
  va_end(values);
  megnb_report.cause = cause;
  return_to_host(kFaulted);
  __builtin_unreachable();
}

// A part of a fault's message.
struct Phrase {
  char text[200];

  __attribute__((format(printf, 2, 3))) explicit Phrase(const char* format, ...) {
    in_libc = true;
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
  }
};

static Phrase name_thread(unsigned id) {
  const uint3 size = launch.block;
  return Phrase("thread (%u, %u, %u)", id % size.x, id / size.x % size.y, id / size.x / size.y);
}

static Phrase name_place(Place place) { return Phrase("%s:%d", place.file, place.line); }

static Phrase name_access(const char* verb, uintptr_t address, size_t bytes, const Region& region) {
  return Phrase("it %s %zu byte%s at offset %td of %s", verb, bytes, bytes == 1 ? "" : "s",
                intptr_t(address - region.start), region.name);
}

// The region that an access was most likely meant for, if any is near.
static const Region* nearest_region(uintptr_t address) {
  if (address < 1 << 20) return nullptr;  // a null pointer, however low the heap lies
  const Region* nearest = nullptr;
  size_t least = size_t(1) << 36;  // as far as a 32-bit index of 16-byte elements reaches
  for (const Region& region : launch) {
    const uintptr_t stop = region.start + region.bytes;
    const size_t distance = address < region.start ? region.start - address + 1
                            : address < stop       ? 0
                                                   : address - stop + 1;
    if (distance < least) nearest = &region, least = distance;
  }
  return nearest;
}
