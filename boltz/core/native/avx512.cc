// The kernels for AVX-512.
#ifdef __x86_64__
#include <immintrin.h>

#include "job.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512dq,fma,bmi,popcnt"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512f,avx512dq,fma,bmi,popcnt")
#endif

namespace boltz::avx512 {

constexpr int kLanes = 16;
typedef float Floats __attribute__((vector_size(4 * kLanes)));

static inline uint64_t where_above(Floats a, Floats b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
}

static inline float largest(Floats a) { return _mm512_reduce_max_ps(a); }

#include "kernels.h"

}  // namespace boltz::avx512

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
