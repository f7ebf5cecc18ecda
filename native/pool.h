// The one thread pool.
#pragma once

#include <algorithm>

#include "call.h"

namespace c2jax {

// How many threads may work on one loop, the caller included. Set it before the first loop.
int threads();
void set_threads(int count);

// Below `threads()`, and different for each thread that works on one loop.
int thread_number();

void run_tasks(Index tasks, void (*run)(const void* context, Index task), const void* context);

// Calls `body(task)` for each task, and returns when all are done. Tasks with adjacent numbers tend to share a thread.
//
// Results must not depend on the number of threads. So `threads()` may decide how outputs are divided into tasks, but
// never the order or the grouping of a sum. A loop inside a task runs on that task's thread.
template <class Body>
void parallel_for(Index tasks, const Body& body) {
  run_tasks(tasks, [](const void* context, Index task) { (*static_cast<const Body*>(context))(task); }, &body);
}

// Calls `body(begin, end)` on ranges that cover [0, count). `cost` is about the number of floats that an item touches.
template <class Body>
void parallel_ranges(Index count, Index cost, const Body& body) {
  constexpr Index kLeastCost = 8192;  // less work does not repay the handover
  const Index tasks = std::min({count, Index(8) * threads(), ceil_div(count * std::max<Index>(cost, 1), kLeastCost)});
  parallel_for(tasks, [&](Index task) { body(count * task / tasks, count * (task + 1) / tasks); });
}

}  // namespace c2jax
