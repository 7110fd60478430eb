// The kernels for AVX2.
#ifdef __x86_64__
#include <immintrin.h>

#include "job.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,bmi,popcnt"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,bmi,popcnt")
#endif

namespace boltz::avx2 {

constexpr int kLanes = 8;
typedef float Floats __attribute__((vector_size(4 * kLanes)));

static inline uint64_t where_above(Floats a, Floats b) {
  return static_cast<uint32_t>(_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ)));
}

static inline float largest(Floats a) {
  __m128 half = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
  half = _mm_max_ps(half, _mm_movehl_ps(half, half));
  return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}

// A rotation by whole bytes is one shuffle.
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
static inline __attribute__((always_inline)) Words rotated(Words word, int by) {
  if (by % 8) return word << by | word >> (32 - by);
  const Words firsts = {0, 4, 8, 12, 0, 4, 8, 12};
  const uint32_t order = 0x03020100u << by | 0x03020100u >> (32 - by);
  return (Words)_mm256_shuffle_epi8((__m256i)word, (__m256i)(firsts * 0x01010101u + order));
}

#include "kernels.h"

}  // namespace boltz::avx2

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
