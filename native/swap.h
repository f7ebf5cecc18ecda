// The shuffle that lets each lane of a vector meet the others of its group, for groups of 2, 4 or 8 adjacent lanes.
#pragma once

#include "vec.h"

namespace c2jax {

// Lane `i` gets lane `i ^ Bits`.
template <int Bits>
INLINE Vec swap_lanes(Vec v) {
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) INLINED {
    return __builtin_shufflevector(v, v, (Lane ^ Bits)...);
  }(std::make_integer_sequence<int, kLanes>());
}

}  // namespace c2jax
