// Memory and threads for the kernels.
#pragma once

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <new>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace boltz {

struct Release {
  void operator()(char* memory) const { ::operator delete(memory, std::align_val_t{64}); }
};

using Memory = std::unique_ptr<char, Release>;

inline Memory allocate(int64_t num_bytes) {
  Memory memory(static_cast<char*>(::operator new(num_bytes, std::align_val_t{64})));
#ifdef MADV_HUGEPAGE
  // So much comes fresh from the system at each call, and faulting it in would cost most of a
  // sweep.
  constexpr int64_t kHugePage = 1 << 21;
  if (num_bytes >= 8 * kHugePage) {
    const int64_t skipped = -reinterpret_cast<uintptr_t>(memory.get()) % kHugePage;
    madvise(memory.get() + skipped, (num_bytes - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
  return memory;
}

// The calling thread, and up to `count` − 1 more from XLA's pool.
class Workers {
 public:
  // `cycles` is a rough cost of the whole job. A small one is done before a thread would wake.
  Workers(xla::ffi::ThreadPool pool, double cycles)
      : count(static_cast<int>(
            std::max(1.0, std::min<double>(pool.num_threads(), cycles / kCyclesToWake)))),
        pool_(pool) {}

  // Calls work(task, worker) for each task. `work` must not throw.
  //
  // The caller may itself be a thread of the pool, and the others may all be busy. So it takes
  // tasks too, and waits only for those that another thread has begun.
  void run(int64_t num_tasks, std::function<void(int64_t, int)> work) {
    const auto shared = std::make_shared<Shared>();
    shared->work = std::move(work);
    const auto take = [shared, num_tasks](int worker) {
      for (int64_t task; (task = shared->next++) < num_tasks; ++shared->done) {
        shared->work(task, worker);
      }
    };
    for (int worker = 1; worker < std::min<int64_t>(count, num_tasks); ++worker) {
      pool_.Schedule([take, worker] { take(worker); });
    }
    take(0);
    while (shared->done < num_tasks) std::this_thread::yield();
  }

  const int count;

 private:
  static constexpr double kCyclesToWake = 1e5;

  struct Shared {
    std::function<void(int64_t, int)> work;
    std::atomic<int64_t> next{0}, done{0};
  };

  xla::ffi::ThreadPool pool_;
};

}  // namespace boltz
