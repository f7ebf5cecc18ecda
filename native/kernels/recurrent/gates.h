// The activations of recurrent cells, to within a few units in the last place. A NaN stays one.
#pragma once

#include "exponential.h"

namespace c2jax::recurrent {

INLINE Vec sigmoid(Vec x) {
  const Exponential e(at_most(at_least(-x, splat(-87)), splat(89)));
  return 1 / (e.power * (1 + e.rest) + 1);
}

INLINE Vec tanh(Vec x) {
  const Exponential e(2 * at_most(abs(x), splat(10)));
  const Vec expm1 = e.power * e.rest + (e.power - 1);
  return Vec(IntVec(expm1 / (expm1 + 2)) | (IntVec(x) ^ IntVec(abs(x))));
}

// Derivatives, from the activations' values.
INLINE Vec sigmoid_slope(Vec y) { return y * (1 - y); }
INLINE Vec tanh_slope(Vec y) { return (1 + y) * (1 - y); }

// Which sequences reach which steps. The others keep their states, or drop them.
struct Running {
  const bool* mask;
  bool drops;

  explicit Running(const Call& call) : mask(call.input("running").as<bool>()), drops(call.integer("drop_states")) {}

  bool operator[](Index row) const { return !mask || mask[row]; }
  INLINE Vec kept(Vec state) const { return drops ? Vec{} : state; }
};

}  // namespace c2jax::recurrent
