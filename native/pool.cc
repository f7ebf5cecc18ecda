// A caller posts its loop in a free slot and starts on it at once. Workers join if and when they get a core, so a busy
// machine, or more callers than slots, only means less help.
#include "pool.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

namespace c2jax {
namespace {

using namespace std::chrono_literals;

constexpr int kMostThreads = 256, kSlots = 8;
constexpr auto kSpin = 20us;   // after this long, a waiting thread offers its core to others
constexpr auto kLinger = 1ms;  // and after this long, it sleeps

std::atomic<int> thread_count = 1;
thread_local bool in_task = false;
thread_local int own_number = 0;

// Waits until `ready()`, and says whether that came before it is time to sleep.
template <class Ready>
bool spin_until(const Ready& ready) {
  const auto start = std::chrono::steady_clock::now();
  while (!ready()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > kLinger) return false;
    if (waited > kSpin) std::this_thread::yield();
  }
  return true;
}

#ifdef __linux__
// As top and profilers show it. On a busy machine, a worker itself may not run for a long time.
void name(std::thread& worker) { pthread_setname_np(worker.native_handle(), "c2jax"); }

int current_core() { return sched_getcpu(); }

// Linux may wake a worker on its caller's core and leave it there for a second, with other cores idle.
void leave_core(int core) {
  cpu_set_t allowed, others;
  if (core < 0 || core != current_core() || sched_getaffinity(0, sizeof allowed, &allowed)) return;
  others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
void name(std::thread&) {}
int current_core() { return -1; }
void leave_core(int) {}
#endif

// Each thread has a range of the tasks, so that from layer to layer it finds its own rows in its cache. When that is
// done, it takes the back half of another's, and so still goes through adjacent tasks in order.
class Loop {
 public:
  Loop(Index tasks, void (*run)(const void*, Index), const void* context)
      : run_(run), context_(context), width_(std::min<Index>(tasks, threads())), shares_(threads()) {
    for (Index i = 0; i < width_; ++i) {
      shares_[i].range.store({uint32_t(tasks * i / width_), uint32_t(tasks * (i + 1) / width_)},
                             std::memory_order_relaxed);
    }
    std::fegetenv(&environment_);
  }

  int width() const { return width_; }

  void work(int thread) {
    if (thread) std::fesetenv(&environment_);  // XLA flushes subnormals to zero, so every thread must
    in_task = true;
    do {
      auto& own = shares_[thread].range;
      for (Range seen = own; seen.begin < seen.end;) {
        if (own.compare_exchange_weak(seen, {seen.begin + 1, seen.end})) run_task(seen.begin++);
      }
    } while (steal(thread));
    in_task = false;
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct alignas(8) Range {
    uint32_t begin, end;
  };

  struct alignas(64) Share {
    std::atomic<Range> range = Range{};
  };

  bool steal(int thief) {
    for (size_t i = 1; i < shares_.size(); ++i) {
      auto& victim = shares_[(thief + i) % shares_.size()].range;
      for (Range seen = victim; seen.begin < seen.end;) {
        const uint32_t middle = seen.begin + (seen.end - seen.begin) / 2;
        if (!victim.compare_exchange_weak(seen, {seen.begin, middle})) continue;
        shares_[thief].range = {middle, seen.end};
        return true;
      }
    }
    return false;
  }

  void run_task(Index task) {
    try {
      run_(context_, task);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  void (*run_)(const void*, Index);
  const void* context_;
  int width_;
  std::vector<Share> shares_;
  std::fenv_t environment_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

class Pool {
 public:
  void run(Loop& loop) {
    std::call_once(started_, [this] { start(); });
    Slot* slot = post(loop);
    loop.work(0);
    if (slot) withdraw(*slot);
  }

 private:
  struct alignas(64) Slot {
    std::atomic<bool> taken = false;
    std::atomic<Loop*> loop = nullptr;
    std::atomic<int> core = -1;     // the caller's
    std::atomic<int> visitors = 0;  // workers that may hold `loop`
  };

  void start() {
    try {
      for (int thread = 1; thread < threads(); ++thread) {
        std::thread worker([this, thread] { serve(thread); });
        name(worker);
        worker.detach();
      }
    } catch (const std::system_error&) {  // the system allows no more threads, and fewer will do
    }
  }

  Slot* post(Loop& loop) {
    for (Slot& slot : slots_) {
      if (slot.taken.exchange(true)) continue;
      slot.core = current_core();
      slot.loop = &loop;
      ++posts_;
      if (const int asleep = sleepers_; asleep > 0) {
        const int missing = loop.width() - (threads() - asleep);
        std::lock_guard lock(mutex_);
        for (int i = 0; i < missing; ++i) posted_.notify_one();
      }
      return &slot;
    }
    return nullptr;
  }

  void withdraw(Slot& slot) {
    slot.loop = nullptr;
    while (!spin_until([&] { return slot.visitors == 0; })) std::this_thread::yield();
    slot.taken = false;
  }

  [[noreturn]] void serve(int thread) {
    own_number = thread;
    while (true) {
      const unsigned seen = posts_;
      for (Slot& slot : slots_) {
        if (!slot.loop) continue;
        leave_core(slot.core);
        ++slot.visitors;
        if (Loop* loop = slot.loop) loop->work(thread);
        --slot.visitors;
      }
      const auto has_news = [&] { return posts_ != seen; };
      if (spin_until(has_news)) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      posted_.wait(lock, has_news);
      --sleepers_;
    }
  }

  Slot slots_[kSlots];
  alignas(64) std::atomic<unsigned> posts_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::once_flag started_;
  std::mutex mutex_;
  std::condition_variable posted_;
};

// Never destroyed, since its workers never end. A forked child has none of them, and gets a new pool.
Pool* pool = (pthread_atfork(nullptr, nullptr, [] { pool = new Pool; }), new Pool);

}  // namespace

int threads() { return thread_count.load(std::memory_order_relaxed); }

int thread_number() { return own_number; }

void set_threads(int count) { thread_count = std::clamp(count, 1, kMostThreads); }

void run_tasks(Index tasks, void (*run)(const void*, Index), const void* context) {
  if (tasks <= 1 || tasks > UINT32_MAX || threads() == 1 || in_task) {
    for (Index task = 0; task < tasks; ++task) run(context, task);
    return;
  }
  Loop loop(tasks, run, context);
  pool->run(loop);
  loop.rethrow();
}

}  // namespace c2jax
