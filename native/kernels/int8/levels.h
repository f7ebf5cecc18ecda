// Vectors of quantized levels: widening them, summing their products exactly, and rounding sums back to levels.
#pragma once

#include <array>

#include "vec.h"

#if defined(__AVX512F__)
#define X86(name) _mm512_##name
#elif defined(__AVX2__) && !defined(EMULATE_512)
#define X86(name) _mm256_##name
#elif defined(__SSE2__) && !defined(__AVX2__)
#include <emmintrin.h>
#endif

namespace c2jax {

using Level = std::uint8_t;

template <class T, int Count>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * Count)));
};

template <class T, int Count>
using Vector = typename VectorOf<T, Count>::Type;

constexpr int kLevels = 2 * kLanes;  // two vectors of sums become one of levels
using Levels = Vector<Level, kLevels>;
using Sums = Vector<std::uint32_t, kLanes>;  // they wrap around, as XLA's do
using Shorts = Vector<std::int16_t, 2 * kLanes>;
using Longs = Vector<std::uint64_t, kLanes / 2>;
using Register = Vector<long long, kLanes / 2>;  // what intrinsics take

// The first `count` elements, which may be none. The others are zero, and their memory is not touched.
template <class V, class T>
INLINE V read(const T* from, Index count = sizeof(V) / sizeof(T)) {
  V v = {};
  if (count >= Index(sizeof(V) / sizeof(T))) {
    std::memcpy(&v, from, sizeof v);
    return v;
  }
  V part = {};
  if (count > 0) std::memcpy(&part, from, count * sizeof(T));
  return part;
}

template <class V, class T>
INLINE void write(T* to, V v, Index count = sizeof(V) / sizeof(T)) {
  constexpr Index kWhole = sizeof(V) / sizeof(T);
  if (count >= kWhole) {
    std::memcpy(to, &v, sizeof v);
  } else {
    const V part = v;
    count == kWhole / 2 ? std::memcpy(to, &part, sizeof v / 2) : std::memcpy(to, &part, count * sizeof(T));
  }
}

// A level in each lane. GCC would convert them one by one.
INLINE Sums widen(const Level* from) {
#if defined(__AVX512F__)
  return Sums(_mm512_maskz_cvtepu8_epi32(-1, read<__m128i>(from)));
#elif defined(X86)
  return Sums(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
#else
  using std::uint16_t;
  return __builtin_convertvector(__builtin_convertvector(read<Vector<Level, kLanes>>(from), Vector<uint16_t, kLanes>),
                                 Sums);
#endif
}

INLINE Sums widen(const Level* from, Index count) {
  if (count >= kLanes) return widen(from);
  const auto part = read<Vector<Level, kLanes>>(from, count);
  return widen(reinterpret_cast<const Level*>(&part));
}

// Two bytes in each lane, as 16-bit numbers.
template <class Byte>
INLINE Sums widen_pairs(const Byte* from) {
#ifdef X86
  const auto bytes = read<Vector<long long, kLanes / 4>>(from);
  return Sums(std::is_signed_v<Byte> ? X86(cvtepi8_epi16)(bytes) : X86(cvtepu8_epi16)(bytes));
#else
  return Sums(__builtin_convertvector(read<Vector<Byte, 2 * kLanes>>(from), Shorts));
#endif
}

// In each lane, the dot product of two pairs of signed 16-bit numbers.
INLINE Sums dot_pairs(Sums a, Sums b) {
#if defined(X86)
  return Sums(X86(madd_epi16)(Register(a), Register(b)));
#elif defined(__SSE2__) && !defined(__AVX2__)
  return Sums(_mm_madd_epi16(Register(a), Register(b)));
#else
  return Sums((IntVec(a << 16) >> 16) * (IntVec(b << 16) >> 16)) + Sums((IntVec(a) >> 16) * (IntVec(b) >> 16));
#endif
}

// Adds to each lane the dot product of four unsigned bytes of `a` and four signed bytes of `b`. On AVX-512 this needs
// VNNI, which the binding looks for. As assembly, it lets the compiler use VNNI nowhere else.
INLINE Sums add_dot_quads(Sums sum, Sums a, Sums b) {
#ifdef __AVX512F__
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  for (int bit = 0; bit < 32; bit += 8) sum += (a >> bit & 255) * Sums(IntVec(b << (24 - bit)) >> 24);
#endif
  return sum;
}

INLINE std::uint32_t total(Sums v) {
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) INLINED {
    if constexpr (kLanes > 8) v += __builtin_shufflevector(v, v, (Lane ^ 8) % kLanes...);
    if constexpr (kLanes > 4) v += __builtin_shufflevector(v, v, (Lane ^ 4) % kLanes...);
    v += __builtin_shufflevector(v, v, (Lane ^ 2)...);
    return (v + __builtin_shufflevector(v, v, (Lane ^ 1)...))[0];
  }(std::make_integer_sequence<int, kLanes>());
}

// The signed 64-bit products of the even lanes.
INLINE Longs multiply_even(Sums a, Sums b) {
#if defined(__AVX512F__)
  return Longs(_mm512_maskz_mul_epi32(-1, Register(a), Register(b)));
#elif defined(X86)
  return Longs(_mm256_mul_epi32(Register(a), Register(b)));
#else
  return Longs((Register(Longs(a) << 32) >> 32) * (Register(Longs(b) << 32) >> 32));
#endif
}

// The lanes of `a` and then of `b`, held between `lowest` and 255.
INLINE Levels saturate(IntVec a, IntVec b, Level lowest) {
#ifdef X86
  const Register shorts = X86(packs_epi32)(Register(a), Register(b));
  const IntVec bytes = IntVec(X86(packus_epi16)(shorts, shorts));  // four of `a` and four of `b` in each 128 bits
  const Levels levels = [&]<int... Lane>(std::integer_sequence<int, Lane...>) INLINED {
    // By halves, since Zen is slow to shuffle across a whole vector.
    const auto low = __builtin_shufflevector(bytes, bytes, Lane...);
    const auto high = __builtin_shufflevector(bytes, bytes, (kLanes / 2 + Lane)...);
    return Levels(__builtin_shufflevector(low, high, (Lane % (kLanes / 4) * 4 + Lane / (kLanes / 4))...));
  }(std::make_integer_sequence<int, kLanes / 2>());
#else
  const Levels levels = [&]<int... Lane>(std::integer_sequence<int, Lane...>) INLINED {
    const auto held = [](IntVec x) INLINED { return Shorts(x < 0 ? 0 : x > 255 ? 255 : x); };
    return __builtin_convertvector(__builtin_shufflevector(held(a), held(b), (2 * Lane)...), Levels);
  }(std::make_integer_sequence<int, kLevels>());
#endif
  const Levels bound = Levels{} + lowest;
  return levels > bound ? levels : bound;
}

// Turns a layer's sums into levels. Its factor is `multiplier / 2**(31 + shift)`, where `shift` is at least 1.
class Requantizer {
 public:
  explicit Requantizer(const Call& call)
      : bias_(call.input("b").as<std::uint32_t>()),
        x_zero_(call.integer("x_zero")),
        multiplier_(Sums{} + std::uint32_t(call.integer("multiplier"))),
        shift_(call.integer("shift") - 1),
        lowest_(call.integer("lowest")),
        has_negatives_(lowest_ < call.integer("y_zero")) {
    // Half of the product's last bit, half of a level, and the zero point.
    offset_ = Longs{} + std::uint64_t((1 << 30) + ((2 * call.integer("y_zero") + 1) << (31 + shift_)));
  }

  // What the sums of `count` outputs start from: the bias, less what x's zero point will add to them.
  // `w_sums` holds each filter's sum(w - w_zero).
  INLINE std::array<Sums, 2> starts(const void* w_sums, Index output, Index count) const {
    std::array<Sums, 2> sums;
    UNROLL for (int v = 0; v < 2; ++v) {
      sums[v] = read<Sums>(static_cast<const Level*>(w_sums) + v * sizeof(Sums)) * -x_zero_;
      if (bias_ && count > v * kLanes) sums[v] += read<Sums>(bias_ + output + v * kLanes, count - v * kLanes);
    }
    return sums;
  }

  INLINE Levels operator()(Sums a, Sums b) const {
    if (has_negatives_) return saturate(level<true>(a), level<true>(b), lowest_);
    return saturate(level<false>(a), level<false>(b), lowest_);
  }

 private:
  template <bool Negatives>
  INLINE IntVec level(Sums sums) const {
    const auto scaled = [&](Longs x) INLINED {
      const Longs product = multiply_even(Sums(x), multiplier_) + offset_;
      return Negatives ? product - (x & 0x80000000) : product;  // half a level goes away from zero
    };
    const IntVec even = IntVec(scaled(Longs(sums)) >> 32), odd = IntVec(scaled(Longs(sums) >> 32));
    return [&]<int... Lane>(std::integer_sequence<int, Lane...>) INLINED {
      return __builtin_shufflevector(even, odd, (Lane + Lane % 2 * kLanes)...) >> shift_;
    }(std::make_integer_sequence<int, kLanes>());
  }

  const std::uint32_t* bias_;
  std::uint32_t x_zero_;
  Sums multiplier_;
  Longs offset_;
  int shift_;
  Level lowest_;
  bool has_negatives_;
};

}  // namespace c2jax

#undef X86
