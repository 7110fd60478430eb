// The fields of chains in which many units flip, by the method of the Four Russians.
//
// Four units have 16 states, so the 16 sums of their weights are tabulated once for a block of
// chains. Each chain then adds one entry for every four units, however many of them have flipped.

constexpr int kLine = 16;  // columns at a time, so that a source strip's tables stay in cache

struct Line {
  Floats part[kLine / kLanes];

  // This, plus `scale` times the numbers at `from`.
  BOLTZ_INLINE Line plus(const void* from, float scale = 1) const {
    Line sum;
#pragma GCC unroll 4
    for (int v = 0; v < kLine / kLanes; ++v) {
      sum.part[v] = part[v] + scale * load(static_cast<const float*>(from) + v * kLanes);
    }
    return sum;
  }
};

typedef Line Table[16];

BOLTZ_INLINE void tabulate(const float* weights, const float* off, Table& table) {
  table[0] = {};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const Line row = Line{}.plus(weights + i * kStrip, 1 - off[i]);
#pragma GCC unroll 8
    for (int j = 0; j < 1 << i; ++j) table[(1 << i) + j] = table[j].plus(&row);
  }
}

BOLTZ_INLINE void look_up(const Table* tables, int num_tables, uint64_t on, Line& sum) {
  Line even = sum, odd = {};
#pragma GCC unroll 8
  for (int t = 0; t < num_tables; t += 2, on >>= 8) {
    even = even.plus(&tables[t][on & 15]);
    odd = odd.plus(&tables[t + 1][on >> 4 & 15]);
  }
  sum = even.plus(&odd);
}

// Sums afresh the fields on strip `index` from the strips [first, end), in the `chosen` chains.
static void sum_by_tables(const Machine& machine, int index, Side side, int first, int end,
                          Chains& chains, const int* chosen, int count) {
  const Strip& strip = machine.strips[index];
  Table tables[kStrip / 4];
  Line sums[kMostChains];
  for (int column = 0; column < kStrip; column += kLine) {
    for (int k = 0; k < count; ++k) sums[k] = Line{}.plus(strip.resting[side] + column);
    for (int source = first; source < end && column < strip.count; ++source) {
      const Strip& from = machine.strips[source];
      const int num_tables = padded_rows(from) / 4;
      for (int t = 0; t < num_tables; ++t) {
        tabulate(square(strip, source) + 4 * t * kStrip + column, from.off + 4 * t, tables[t]);
      }
      const uint64_t* const on = chains.on + chains.at(source, 0);
      if (num_tables == kStrip / 4) {  // known to the compiler, which unrolls it
        for (int k = 0; k < count; ++k) look_up(tables, kStrip / 4, on[chosen[k]], sums[k]);
      } else {
        for (int k = 0; k < count; ++k) look_up(tables, num_tables, on[chosen[k]], sums[k]);
      }
    }
    for (int k = 0; k < count; ++k) {
      __builtin_memcpy(chains.field(side, index, chosen[k]) + column, &sums[k], sizeof(Line));
    }
  }
}
