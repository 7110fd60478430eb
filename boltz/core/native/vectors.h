// Vectors of kLanes numbers, in the extension that GCC and Clang share.

#define BOLTZ_INLINE inline __attribute__((always_inline))

typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));

constexpr int kVectors = kStrip / kLanes;  // in a strip
constexpr float kInfinity = __builtin_inff();

template <typename Vector = Floats>
BOLTZ_INLINE Vector load(const void* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

BOLTZ_INLINE void store(float* to, Floats vector) { __builtin_memcpy(to, &vector, sizeof vector); }

BOLTZ_INLINE Floats splat(float value) { return value - Floats{}; }

BOLTZ_INLINE Ints lane_numbers() {
  static constexpr int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(numbers);
}

// All ones in each lane whose bit is set.
BOLTZ_INLINE Ints lanes_of(uint64_t bits) {
  return (static_cast<int32_t>(bits & 0xFFFF) & (1 << lane_numbers())) != 0;
}

BOLTZ_INLINE float total(Floats vector) {
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += vector[lane];
  return sum;
}

BOLTZ_INLINE int lowest(uint64_t bits) { return __builtin_ctzll(bits); }

// Asks for lines to be brought into a level of the cache. No address is at fault.
template <int kLines, int kLevel>
BOLTZ_INLINE void prefetch(const void* from, int64_t lines_on = 0) {
  const uintptr_t first = reinterpret_cast<uintptr_t>(from) + 64 * lines_on;
#pragma GCC unroll 8
  for (int i = 0; i < kLines; ++i) {
    __builtin_prefetch(reinterpret_cast<const void*>(first + 64 * i), 0, 4 - kLevel);
  }
}

// The bits below `count`, which is from 1 to 64.
BOLTZ_INLINE uint64_t first_bits(int count) { return ~uint64_t{0} >> (64 - count); }

template <typename T>
BOLTZ_INLINE const T* row(const Rows<T>& rows, int64_t index) {
  return rows.data + index * rows.stride;
}

// Hands out aligned arrays from one piece of memory. Without any, it only counts the bytes.
struct Arena {
  char* memory;
  int64_t used;

  template <typename T>
  T* take(int64_t count) {
    T* const array = memory ? reinterpret_cast<T*>(memory + used) : nullptr;
    used += (count * static_cast<int64_t>(sizeof(T)) + 63) / 64 * 64;
    return array;
  }
};
