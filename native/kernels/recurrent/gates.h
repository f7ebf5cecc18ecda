// The activations of recurrent cells, to within a few units in the last place. A NaN stays one.
#pragma once

#include "vec.h"

namespace c2jax::recurrent {

// e^x = power * (1 + rest), for x in [-87, 89].
struct Exponential {
  Vec power, rest;

  INLINE explicit Exponential(Vec x) {
    constexpr float kRound = 0x1.8p23f + 127;  // leaves the biased exponent in the last bits of a sum
    const Vec biased = x * 1.44269504f + kRound, n = biased - kRound;
    const Vec r = x - n * 0.693359375f + n * 2.12194440e-4f, r2 = r * r;  // ln 2, in two parts
    const Vec high = (1.f / 720 + r * (1.f / 5040)) * r2 + (1.f / 24 + r * (1.f / 120));
    using Bits = std::uint32_t __attribute__((vector_size(sizeof(Vec))));
    power = Vec(Bits(biased) << 23);
    rest = (high * r2 + (1.f / 2 + r * (1.f / 6))) * r2 + r;
  }
};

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
