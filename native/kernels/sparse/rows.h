// Ids, and the rows of tables that they pick.
#pragma once

#include <numeric>

#include "pool.h"
#include "scratch.h"
#include "vec.h"

namespace c2jax {

// How many ids ahead to ask for rows. Nearly every row of a large table comes from main memory.
constexpr Index kAhead = 12;

// A tensor of int32 or int64. One that was left out counts from zero.
struct Integers {
  Tensor tensor;

  INLINE Index operator[](Index i) const {
    return tensor.itemsize == 8 ? tensor.as<Index>()[i] : tensor.itemsize ? tensor.as<std::int32_t>()[i] : i;
  }
};

struct Table {
  char* data;
  Index rows, bytes;  // of one row

  Table(const Tensor& x) : data(x.as<char>()), rows(x.shape[0]), bytes(x.size() / rows * x.itemsize) {}

  INLINE bool has(Index id) const { return std::uint64_t(id) < std::uint64_t(rows); }
  Index floats() const { return bytes / sizeof(float); }

  template <class T = float>
  INLINE T* row(Index id) const {
    return reinterpret_cast<T*>(data + id * bytes);
  }

  // The processor finds the rest of a long row by itself.
  INLINE void prefetch(Index id) const {
    const char *first = row<char>(id), *last = first + std::min<Index>(bytes, 1024) - 1;
    for (const char* line = first; line < last; line += 64) __builtin_prefetch(line);
    __builtin_prefetch(last);
  }
};

// Calls `update(id, i)` for each of the first `count` ids that is in range. A repeated id sees its earlier updates,
// since all its turns fall to one task, in their order. Row `i` of `per_id` is prefetched too.
template <size_t N, class Update>
void update_rows(Integers ids, Index count, const Table (&tables)[N], const Update& update,
                 const Table* per_id = nullptr) {
  struct Turn {
    Index id, i;
  };
  constexpr Index kUpdatesAhead = kAhead / 2;  // an update has more to fetch than a read, and takes longer
  const Table first = tables[0];
  const Index most = threads() > 1 ? 2 * threads() : 1;
  const Index tasks = std::clamp<Index>(count * (first.bytes + 64) / 65536, 1, most);
  // Neighbours stay together, since short rows share a cache line.
  const auto task_of = [&](Index id) { return std::uint32_t(id >> 4) * 0x9e3779b1u * std::uint64_t(tasks) >> 32; };

  std::vector<Index> ends(tasks + 1);
  for (Index i = 0; i < count; ++i) {
    if (const Index id = ids[i]; first.has(id)) ++ends[task_of(id) + 1];
  }
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  Scratch<Turn> turns(count);
  for (Index i = 0; i < count; ++i) {
    if (const Index id = ids[i]; first.has(id)) turns[ends[task_of(id)]++] = {id, i};
  }

  parallel_for(tasks, [&](Index task) {
    const Index begin = task ? ends[task - 1] : 0, end = ends[task];
    const Update local = update;  // so that no store to a row can change what it captured
    for (Index turn = begin; turn < end; ++turn) {
      const Turn later = turns[std::min(turn + kUpdatesAhead, end - 1)];
      UNROLL for (const Table& table : tables) table.prefetch(later.id);
      if (per_id) per_id->prefetch(later.i);
      local(turns[turn].id, turns[turn].i);
    }
  });
}

INLINE void add_scaled(float* to, const float* from, float factor, Index width) {
  for_vectors(width, [&](Index j, auto n) INLINED { store(to + j, load(to + j, n) + factor * load(from + j, n), n); });
}

}  // namespace c2jax
