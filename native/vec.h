// Vectors of floats, as wide as the instruction set that this file is compiled for.
#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "call.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))  // for a lambda
#define UNROLL _Pragma("GCC unroll 32")

namespace c2jax {

// EMULATE_512 gives AVX-512's sizes to a processor that lacks it, so that tests can reach the code for them.
#if defined(__AVX512F__) || defined(EMULATE_512)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

constexpr int kLine = 16;  // the floats in a cache line

// Buffers that lie an odd number of cache lines apart do not compete for the cache's sets.
constexpr Index odd_lines(Index floats) { return (ceil_div(floats, kLine) | 1) * kLine; }

using Vec = float __attribute__((vector_size(4 * kLanes)));
using IntVec = std::int32_t __attribute__((vector_size(4 * kLanes)));  // what a comparison gives
using Words = std::uint32_t __attribute__((vector_size(4 * kLanes)));

INLINE Vec splat(float x) { return x - Vec{}; }

INLINE Vec load(const float* from) {
  Vec v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

INLINE void store(float* to, Vec v) {
  // Clang drops the alignment from a `using`, and memcpy would alias everything.
  typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4)));
  static_assert(alignof(Unaligned) == 4);
  *reinterpret_cast<Unaligned*>(to) = v;
}

// The first `count` lanes, of which there must be at least one. The others are zero, and their memory is not touched.
INLINE Vec load(const float* from, Index count) {
  if (count >= kLanes) return load(from);
#if defined(__AVX512F__) && !defined(__SANITIZE_ADDRESS__)
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#elif defined(__AVX2__) && !defined(EMULATE_512) && !defined(__SANITIZE_ADDRESS__)
  return _mm256_maskload_ps(from, __m256i(IntVec{0, 1, 2, 3, 4, 5, 6, 7} < int(count)));
#else
  Vec v = {};
  std::memcpy(&v, from, count * sizeof(float));
  return v;
#endif
}

INLINE void store(float* to, Vec v, Index count) {
  if (count >= kLanes) return store(to, v);
#if defined(__AVX512F__) && !defined(__SANITIZE_ADDRESS__)
  _mm512_mask_storeu_ps(to, (1u << count) - 1, v);
#else
  // In pieces of 8, 4, 2 and 1. AVX2 has a masked store, but AMD's takes several times as long.
  float lanes[kLanes];
  store(lanes, v);
  Index done = 0;
  UNROLL for (int piece = kLanes / 2; piece; piece /= 2) {
    if (count & piece) std::memcpy(to + done, lanes + done, piece * sizeof(float)), done += piece;
  }
#endif
}

// Calls `body(i, count)` for each vector of [0, size). `count` is a constant for whole ones, so they pay for no mask.
template <class Body>
INLINE void for_vectors(Index size, const Body& body) {
  Index i = 0;
  for (; i + kLanes <= size; i += kLanes) body(i, std::integral_constant<Index, kLanes>());
  if (i < size) body(i, size - i);
}

// One instruction each. A NaN in `x` stays, and one in `bound` is ignored.
INLINE Vec at_least(Vec x, Vec bound) { return bound > x ? bound : x; }
INLINE Vec at_most(Vec x, Vec bound) { return bound < x ? bound : x; }

INLINE Vec abs(Vec x) { return Vec(IntVec(x) & 0x7fffffff); }

INLINE Vec sqrt(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__) && !defined(EMULATE_512)
  return _mm256_sqrt_ps(x);
#else
  UNROLL for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
}

INLINE bool any(IntVec mask) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask));
#elif defined(__AVX2__) && !defined(EMULATE_512)
  return !_mm256_testz_si256(__m256i(mask), __m256i(mask));
#else
  int found = 0;
  UNROLL for (int i = 0; i < kLanes; ++i) found |= mask[i];
  return found;
#endif
}

INLINE float sum_of(Vec v) {
  UNROLL for (int half = kLanes / 2; half; half /= 2) { UNROLL for (int i = 0; i < half; ++i) v[i] += v[i + half]; }
  return v[0];
}

INLINE IntVec lane_numbers() {
  return []<int... Lane>(std::integer_sequence<int, Lane...>) {
    return IntVec{Lane...};
  }(std::make_integer_sequence<int, kLanes>());
}

INLINE Vec permute(Vec x, IntVec lanes) {
#ifdef __clang__
  Vec y;
  UNROLL for (int i = 0; i < kLanes; ++i) y[i] = x[lanes[i]];
  return y;
#else
  return __builtin_shuffle(x, lanes);
#endif
}

// Afterwards rows[i][j] is what rows[j][i] was.
INLINE void transpose(Vec (&rows)[kLanes]) {
  [&]<int... Lane>(std::integer_sequence<int, Lane...>) INLINED {
    // Each round swaps one bit of the row's number with that bit of the lane's.
    const auto swap = [&]<int Bit>() INLINED {
      UNROLL for (int i = 0; i < kLanes; ++i) {
        if (i & Bit) continue;
        const Vec a = rows[i], b = rows[i + Bit];
        rows[i] = __builtin_shufflevector(a, b, (Lane & Bit ? kLanes + Lane - Bit : Lane)...);
        rows[i + Bit] = __builtin_shufflevector(a, b, (Lane & Bit ? kLanes + Lane : Lane + Bit)...);
      }
    };
    swap.template operator()<1>();
    swap.template operator()<2>();
    if constexpr (kLanes > 4) swap.template operator()<4 % kLanes>();
    if constexpr (kLanes > 8) swap.template operator()<8 % kLanes>();
  }(std::make_integer_sequence<int, kLanes>());
}

// Calls `body` with `n`, which lies in [1, Most], as a compile-time constant.
template <int Most, class Body>
INLINE void with_constant(Index n, const Body& body) {
  if constexpr (Most > 1) {
    if (n < Most) return with_constant<Most - 1>(n, body);
  }
  body(std::integral_constant<int, Most>());
}

}  // namespace c2jax
