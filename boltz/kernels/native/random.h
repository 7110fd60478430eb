// The twin of kernels/random.py: the same bits, and the same numbers from them within rounding.

template <typename Word>
struct Pair {
  Word first, second;
};

// Threefry-2x32 with 13 rounds, on N counters in place. A round must wait for the one before it,
// so several are interleaved.
template <int N, typename Word>
BOLTZ_INLINE void threefry(const Pair<Word>& key, Word* a, Word* b) {
  constexpr int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const Word keys[] = {key.first, key.second, key.first ^ key.second ^ 0x1BD11BDAu};
  for (int i = 0; i < N; ++i) a[i] += keys[0], b[i] += keys[1];
#pragma GCC unroll 13
  for (uint32_t index = 0; index < 13; ++index) {
    const int rotation = rotations[index % 8];
    const uint32_t turn = index / 4 + 1;
#pragma GCC unroll 4
    for (int i = 0; i < N; ++i) {
      a[i] += b[i];
      b[i] = ((b[i] << rotation) | (b[i] >> (32 - rotation))) ^ a[i];
      if (index % 4 == 3) a[i] += keys[turn % 3], b[i] += keys[(turn + 1) % 3] + turn;
    }
  }
}

template <typename Word>
BOLTZ_INLINE Pair<Word> for_sweep(const Pair<Word>& key, Word sweep) {
  Word zero{};
  threefry<1>(key, &sweep, &zero);
  return {sweep, zero};
}

// k ln 2 + log((1 + s) / (1 − s)), by a series that is exact in float32 while |s| < 0.21.
BOLTZ_INLINE Floats log_series(Ints k, Floats s) {
  const Floats z = s * s;
  const Floats series = 2 + z * (2.f / 3 + z * (2.f / 5 + z * (2.f / 7 + z * (2.f / 9))));
  return __builtin_convertvector(k, Floats) * 0.69314718f + s * series;
}

// About log₂(a / b), rounded: a float's bits are nearly its logarithm.
BOLTZ_INLINE Ints octaves(Floats a, Floats b) { return ((Ints)a - (Ints)b + (1 << 22)) >> 23; }

BOLTZ_INLINE Floats lowered(Floats a, Ints k) { return (Floats)((Words)a - ((Words)k << 23)); }

// log(a / b) for normal positive numbers, with one division.
BOLTZ_INLINE Floats log_ratio(Floats a, Floats b) {
  const Ints k = octaves(a, b);
  const Floats near = lowered(a, k);
  return log_series(k, (near - b) / (near + b));
}

// log(u / (1 − u)) for u = (bits + ½) / 2³², which is measured from the nearer of 0 and 1.
BOLTZ_INLINE Floats logistic(Words bits) {
  const Ints nearer = (Ints)bits ^ ((Ints)bits >> 31);
  const Floats tail = __builtin_convertvector(nearer, Floats) * 0x1p-32f + 0x1p-33f;
  return (Floats)((Words)log_ratio(tail, 1 - tail) ^ (bits & 0x80000000u));
}

// −log(−log(1 − u)).
BOLTZ_INLINE Floats gumbel(Words bits) {
  const Floats one = splat(1), most = splat(1 - 0x1p-24f);
  Floats u = __builtin_convertvector(bits, Floats) * 0x1p-32f + 0x1p-33f;
  u = u < most ? u : most;
  const Ints k = octaves(1 - u, one);
  const Floats near = lowered(1 - u, k);
  const Floats excess = k == 0 ? -u : near - 1;  // 1 − u has lost the digits of a small u
  return log_ratio(one, -log_series(k, excess / (near + 1)));
}

// The random numbers of N vectors of units.
template <int N, bool kGumbel>
BOLTZ_INLINE void noise(const Pair<Words>& key, Words chains, Words* units, float* out) {
  Words bits[N];
  for (int i = 0; i < N; ++i) bits[i] = chains;
  threefry<N>(key, bits, units);
#pragma GCC unroll 4
  for (int i = 0; i < N; ++i) store(out + i * kLanes, kGumbel ? gumbel(bits[i]) : logistic(bits[i]));
}
