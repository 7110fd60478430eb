// The kernels for any processor. The compiler maps their vectors onto SSE2 or NEON.
#include "job.h"

namespace boltz::portable {

constexpr int kLanes = 4;
typedef float Floats __attribute__((vector_size(4 * kLanes)));

// A bit for each lane in which a > b.
static inline uint64_t where_above(Floats a, Floats b) {
  const auto above = a > b;
  return (above[0] & 1) | (above[1] & 2) | (above[2] & 4) | (above[3] & 8);
}

static inline float largest(Floats a) {
  const float low = a[0] > a[1] ? a[0] : a[1], high = a[2] > a[3] ? a[2] : a[3];
  return low > high ? low : high;
}

#include "kernels.h"

}  // namespace boltz::portable
