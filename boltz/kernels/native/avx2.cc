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

#include "kernels.h"

}  // namespace boltz::avx2

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
