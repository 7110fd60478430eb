// The twin of kernels/random.py: the same bits, and the same numbers from them within rounding.

template <typename Word>
struct Pair {
  Word first, second;
};

template <typename Word>
BOLTZ_INLINE Word rotated(Word word, int by) {
  return word << by | word >> (32 - by);
}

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
      b[i] = rotated(b[i], rotation) ^ a[i];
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

// The number k ln 2 + log((1 + s) / (1 − s)).
struct Logarithm {
  Ints k;
  Floats s;

  // By a series that is exact in float32 while |s| < 0.21.
  BOLTZ_INLINE Floats value() const {
    const Floats z = s * s;
    const Floats series = 2 + z * (2.f / 3 + z * (2.f / 5 + z * (2.f / 7 + z * (2.f / 9))));
    return __builtin_convertvector(k, Floats) * 0.69314718f + s * series;
  }
};

// About log₂(a / b), rounded: a float's bits are nearly its logarithm.
BOLTZ_INLINE Ints octaves(Floats a, Floats b) { return ((Ints)a - (Ints)b + (1 << 22)) >> 23; }

BOLTZ_INLINE Floats lowered(Floats a, Ints k) { return (Floats)((Words)a - ((Words)k << 23)); }

// log(a / b) for normal positive numbers, with one division.
BOLTZ_INLINE Logarithm log_ratio(Floats a, Floats b) {
  const Ints k = octaves(a, b);
  const Floats near = lowered(a, k);
  return {k, (near - b) / (near + b)};
}

// log(1 − u), with all the digits of a small u.
BOLTZ_INLINE Logarithm log_complement(Floats u) {
  const Ints k = octaves(1 - u, splat(1));
  const Floats near = lowered(1 - u, k);
  return {k, (k == 0 ? -u : near - 1) / (near + 1)};
}

// The next two turn up to kStrip vectors of bits into numbers, in place, with u = (bits + ½) / 2³².
// They make several short passes, since a processor overlaps few turns of a long loop.

// log(u / (1 − u)), where u is measured from the nearer of 0 and 1.
static void logistics(float* numbers, int count) {
  Logarithm logs[kStrip];
  for (int i = 0; i < count; ++i) {
    const Ints bits = load<Ints>(numbers + i * kLanes);
    const Floats tail = __builtin_convertvector(bits ^ (bits >> 31), Floats) + 0.5f;
    logs[i] = log_ratio(tail, 0x1p32f - tail);
  }
  for (int i = 0; i < count; ++i) {
    const Words sign = load<Words>(numbers + i * kLanes) & 0x80000000u;
    store(numbers + i * kLanes, (Floats)((Words)logs[i].value() ^ sign));
  }
}

// −log(−log(1 − u)).
static void gumbels(float* numbers, int count) {
  const Floats most = splat(1 - 0x1p-24f);
  Logarithm logs[kStrip];
  for (int i = 0; i < count * kLanes; i += kLanes) {
    const Floats u =
        __builtin_convertvector(load<Words>(numbers + i), Floats) * 0x1p-32f + 0x1p-33f;
    store(numbers + i, u < most ? u : most);
  }
  for (int i = 0; i < count; ++i) logs[i] = log_complement(load(numbers + i * kLanes));
  for (int i = 0; i < count; ++i) store(numbers + i * kLanes, -logs[i].value());
  for (int i = 0; i < count; ++i) logs[i] = log_ratio(splat(1), load(numbers + i * kLanes));
  for (int i = 0; i < count; ++i) store(numbers + i * kLanes, logs[i].value());
}

// The bits of N vectors of units.
template <int N>
BOLTZ_INLINE void bits_of(const Pair<Words>& key, Words chains, Words* units, float* out) {
  Words bits[N];
  for (int i = 0; i < N; ++i) bits[i] = chains;
  threefry<N>(key, bits, units);
  for (int i = 0; i < N; ++i) store(out + i * kLanes, (Floats)bits[i]);
}
