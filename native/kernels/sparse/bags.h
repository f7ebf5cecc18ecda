// Consecutive runs of ids, as `lengths` divides them.
#pragma once

#include "rows.h"

namespace c2jax {

class Bags {
 public:
  const Integers ids;
  const Index size, count;  // of bags, and of ids with their padding

  explicit Bags(const Call& call)
      : ids{call.input("ids")},
        size(call.input("lengths").size()),
        count(call.integer("count")),
        weights_(call.input("weights").as()),
        mean_(call.integer("mean")),
        starts_(size + 1) {
    const Integers lengths{call.input("lengths")};
    starts_[0] = 0;
    for (Index bag = 0; bag < size; ++bag) {
      starts_[bag + 1] = starts_[bag] + std::clamp<Index>(lengths[bag], 0, count - starts_[bag]);
    }
  }

  Index start(Index bag) const { return starts_[bag]; }
  Index real() const { return starts_[size]; }
  float weight(Index i) const { return weights_ ? weights_[i] : 1; }
  float divisor(Index bag) const { return mean_ ? std::max<Index>(start(bag + 1) - start(bag), 1) : 1; }

  // Calls `body(first, last)` on ranges of bags, whose rows have `width` floats.
  template <class Body>
  void in_parallel(Index width, const Body& body) const {
    parallel_ranges(size, (real() / size + 1) * (width + 16), body);
  }

 private:
  const float* weights_;
  bool mean_;
  Scratch<Index> starts_;
};

}  // namespace c2jax
