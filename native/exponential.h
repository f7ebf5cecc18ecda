#pragma once

#include "vec.h"

namespace c2jax {

// e^x = power * (1 + rest), for x in [-87, 89].
struct Exponential {
  Vec power, rest;

  INLINE explicit Exponential(Vec x) {
    constexpr float kRound = 0x1.8p23f + 127;  // leaves the biased exponent in the last bits of a sum
    const Vec biased = x * 1.44269504f + kRound, n = biased - kRound;
    const Vec r = x - n * 0.693359375f + n * 2.12194440e-4f, r2 = r * r;  // ln 2, in two parts
    const Vec high = (1.f / 720 + r * (1.f / 5040)) * r2 + (1.f / 24 + r * (1.f / 120));
    power = Vec(Words(biased) << 23);
    rest = (high * r2 + (1.f / 2 + r * (1.f / 6))) * r2 + r;
  }
};

}  // namespace c2jax
