// What the CPU kernels share: vectors, scratch memory and threads.

#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "xla/ffi/api/ffi.h"

#define INLINE inline __attribute__((always_inline))

namespace {
namespace ffi = xla::ffi;
using Size = int64_t;
using Array = ffi::Buffer<ffi::F32>;

constexpr Size kThreadFlops = 1 << 22;  // below this, waking a thread costs more than it gives

Size Parts(Size n, Size size) { return (n + size - 1) / size; }
Size Up(Size n, Size multiple) { return Parts(n, multiple) * multiple; }

// Scratch that starts on a cache line, and is kept from call to call.
float* Scratch(std::vector<float>& store, Size floats) {
  if (Size(store.size()) < floats + 16) store.resize(floats + 16);
  return reinterpret_cast<float*>(Up(reinterpret_cast<intptr_t>(store.data()), 64));
}

template <int kLanes>
struct Floats {
  typedef float Vector __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
};

// The caller works too, and waits only for tasks that have begun, so a busy pool cannot stall it.
template <typename Job>
void Share(ffi::ThreadPool& pool, Size threads, void (*task)(const Job&, Size), const Job& job,
           Size count) {
  struct Progress {
    std::atomic<Size> next{0}, done{0};
  };
  auto progress = std::make_shared<Progress>();
  auto work = [=] {
    for (Size i; (i = progress->next++) < count; ++progress->done) task(job, i);
  };
  for (Size helper = 1; helper < std::min(threads, count); ++helper) pool.Schedule([=] { work(); });
  for (work(); progress->done < count;) std::this_thread::yield();
}
}  // namespace
