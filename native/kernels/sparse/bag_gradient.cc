// The gradients of embedding bags over float32 rows.
#include "bags.h"

namespace c2jax {
namespace {

// A sparse gradient is that of a table which holds the row of each id in turn.
bool picks_rows_in_turn(const Bags& bags) {
  for (Index i = 0; i < bags.real(); ++i) {
    if (bags.ids[i] != i) return false;
  }
  return true;
}

void clear_from(const Table& table, Index row) {
  parallel_ranges(table.rows - row, table.floats(),
                  [&](Index begin, Index end) { std::memset(table.row(row + begin), 0, (end - begin) * table.bytes); });
}

}  // namespace

KERNEL(bag_table_gradient) {
  const Bags bags(call);
  const Table dy = call.input("dy"), dx = call.outputs[0];
  const Index width = dy.floats();
  if (bags.real() <= dx.rows && picks_rows_in_turn(bags)) {
    bags.in_parallel(width, [&](Index first, Index last) {
      for (Index bag = first; bag < last; ++bag) {
        for (Index i = bags.start(bag); i < bags.start(bag + 1); ++i) {
          const float *from = dy.row(bag), factor = bags.weight(i) / bags.divisor(bag);
          float* to = dx.row(i);
          for_vectors(width, [&](Index j, auto n) INLINED { store(to + j, factor * load(from + j, n), n); });
        }
      }
    });
    return clear_from(dx, bags.real());
  }
  Scratch<Index> bag_of(bags.real());
  for (Index bag = 0; bag < bags.size; ++bag) {
    std::fill(bag_of.data() + bags.start(bag), bag_of.data() + bags.start(bag + 1), bag);
  }
  clear_from(dx, 0);
  update_rows(bags.ids, bags.real(), {dx}, [&](Index id, Index i) INLINED {
    add_scaled(dx.row(id), dy.row(bag_of[i]), bags.weight(i) / bags.divisor(bag_of[i]), width);
  });
}

KERNEL(bag_weights_gradient) {
  const Bags bags(call);
  const Table table = call.input("table"), dy = call.input("dy");
  float* dw = call.outputs[0].as();
  std::fill_n(dw, bags.count, 0);
  bags.in_parallel(dy.floats(), [&](Index first, Index last) {
    for (Index bag = first; bag < last; ++bag) {
      for (Index i = bags.start(bag); i < bags.start(bag + 1); ++i) {
        if (i + kAhead < bags.real() && table.has(bags.ids[i + kAhead])) table.prefetch(bags.ids[i + kAhead]);
        if (!table.has(bags.ids[i])) continue;
        const float *a = table.row(bags.ids[i]), *b = dy.row(bag);
        Vec sum = {};
        for_vectors(dy.floats(), [&](Index j, auto n) INLINED { sum += load(a + j, n) * load(b + j, n); });
        dw[i] = sum_of(sum);
      }
    }
  });
}

}  // namespace c2jax
