// Locks whose use Clang's thread-safety analysis checks.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "core/base/lock_order.h"
#include "core/base/system_calls.h"

#ifdef __clang__
#define GPUMEM_LOCKING(annotation) __attribute__((annotation))
#else
#define GPUMEM_LOCKING(annotation)
#endif
#define GUARDED_BY(lock) GPUMEM_LOCKING(guarded_by(lock))
#define POINTS_TO_GUARDED(lock) GPUMEM_LOCKING(pt_guarded_by(lock))
#define NO_LOCK_ANALYSIS GPUMEM_LOCKING(no_thread_safety_analysis)
#define REQUIRES(lock) GPUMEM_LOCKING(requires_capability(lock))

namespace gpumem {

// Paces a retry loop. It ends up sleeping, so that a thread of lower priority can make progress.
class Backoff {
 public:
  bool spinning() const { return rounds_ < kSpins; }
  void pause() {
    if (!spinning()) return sleep();
    ++rounds_;
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    asm volatile("yield");
#endif
  }

 private:
  [[gnu::noinline]] static void sleep() {
    const OwnSystemCalls own;
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }

  static constexpr long kSpins = 1000;
  long rounds_ = 0;
};

// For short sections that make no driver call. It takes one atomic instruction, a mutex two.
template <Rank kRank>
class GPUMEM_LOCKING(capability("mutex")) SpinLock {
 public:
  void lock() GPUMEM_LOCKING(acquire_capability()) {
    HeldRanks::add(kRank);
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      contend();
    }
  }
  // For a forked child, in which a lock that another thread held stays taken.
  bool is_taken() const { return held_; }

  void unlock() GPUMEM_LOCKING(release_capability()) {
    HeldRanks::remove(kRank);
    held_.store(false, std::memory_order_release);
  }

  // For code that runs under the lock where the analysis cannot see that.
  void check_held() const GPUMEM_LOCKING(assert_capability()) {
    DEBUG_CHECK(HeldRanks::has(kRank) && held_);
  }

 private:
  [[gnu::noinline]] void contend() {
    Backoff backoff;
    while (held_.load(std::memory_order_relaxed) ||
           held_.exchange(true, std::memory_order_acquire)) {
      backoff.pause();
    }
  }

  std::atomic<bool> held_{false};
};

// For sections that call the driver. None is held while waiting for the device, so most end sooner
// than a sleeping thread could be woken.
template <Rank kRank>
class GPUMEM_LOCKING(capability("mutex")) Mutex {
 public:
  void lock() GPUMEM_LOCKING(acquire_capability()) {
    HeldRanks::add(kRank);
#ifndef __SANITIZE_THREAD__  // It checks the order of locks only when they are taken by lock().
    for (Backoff backoff; backoff.spinning(); backoff.pause()) {
      if (mutex_.try_lock()) return;
    }
#endif
    mutex_.lock();
  }
  void unlock() GPUMEM_LOCKING(release_capability()) {
    HeldRanks::remove(kRank);
    mutex_.unlock();
  }

  // For a lambda that runs under the lock, which the analysis cannot see.
  void check_held() const GPUMEM_LOCKING(assert_capability()) {
    DEBUG_CHECK(HeldRanks::has(kRank));
  }

 private:
  std::mutex mutex_;
};

template <typename Lockable>
class GPUMEM_LOCKING(scoped_lockable) Lock {
 public:
  explicit Lock(Lockable& lock) GPUMEM_LOCKING(acquire_capability(lock)) : lock_(lock) {
    lock_.lock();
  }
  ~Lock() GPUMEM_LOCKING(release_capability()) { lock_.unlock(); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  Lockable& lock_;
};

}  // namespace gpumem
