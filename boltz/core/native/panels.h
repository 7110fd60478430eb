// The weights, copied so that all those on one strip lie together and stay in cache.

// The strip's entries of an array over the units, filled out with zeros.
BOLTZ_INLINE void gather(const Strip& strip, const float* array, int64_t first_unit, float* out) {
  if (strip.in_order && strip.count == kStrip) {
    const float* const from = array + (strip.units[0] - first_unit);
    for (int i = 0; i < kStrip; i += kLanes) store(out + i, load(from + i));
    return;
  }
  for (int i = 0; i < kStrip; i += kLanes) store(out + i, Floats{});
  if (strip.in_order) {
    __builtin_memcpy(out, array + (strip.units[0] - first_unit), strip.count * sizeof(float));
    return;
  }
  for (int i = 0; i < strip.count; ++i) out[i] = array[strip.units[i] - first_unit];
}

// The kStrip × kStrip weights of strip `source` on `strip`.
BOLTZ_INLINE float* square(const Strip& strip, int source) {
  return strip.panel + int64_t{source - strip.first_source} * kStrip * kStrip;
}

// A square's rows are filled out with zeros to a whole pair of tables.
BOLTZ_INLINE int padded_rows(const Strip& from) { return (from.count + 7) / 8 * 8; }

// 4 × 4 numbers.
BOLTZ_INLINE void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  typedef float Four __attribute__((vector_size(16)));
  Four rows[4];
  for (int i = 0; i < 4; ++i) rows[i] = load<Four>(from + i * from_stride);
#pragma GCC unroll 2
  for (int pass = 0; pass < 2; ++pass) {
    const Four a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    rows[0] = Four{a[0], c[0], a[1], c[1]}, rows[1] = Four{a[2], c[2], a[3], c[3]};
    rows[2] = Four{b[0], d[0], b[1], d[1]}, rows[3] = Four{b[2], d[2], b[3], d[3]};
  }
  for (int i = 0; i < 4; ++i) __builtin_memcpy(to + i * to_stride, rows + i, sizeof(Four));
}

static void copy_square(const Machine& machine, const Strip& from, const Strip& to, float* out) {
  const Layer &source = machine.layers[from.layer], &target = machine.layers[to.layer];
  if (from.layer <= to.layer) {
    for (int i = 0; i < from.count; ++i) {
      const float* weights = source.weights + (from.units[i] - source.first_unit) * target.size;
      gather(to, weights, target.first_unit, out + i * kStrip);
    }
    for (int i = from.count * kStrip; i < padded_rows(from) * kStrip; i += kLanes) {
      store(out + i, Floats{});
    }
    return;
  }
  alignas(64) float across[kStrip][kStrip];
  for (int j = 0; j < to.count; ++j) {
    const float* weights = target.weights + (to.units[j] - target.first_unit) * source.size;
    gather(from, weights, source.first_unit, across[j]);
  }
  __builtin_memset(across + to.count, 0, (kStrip - to.count) * sizeof across[0]);
  for (int i = 0; i < padded_rows(from); i += 4) {
    for (int j = 0; j < kStrip; j += 4) {
      transpose(across[j] + i, kStrip, out + i * kStrip + j, kStrip);
    }
  }
}

// Fills in a strip's panel, and what follows from it.
static void pack(const Job& job, const Machine& machine, int index) {
  Strip& strip = machine.strips[index];
  gather(strip, job.off, 0, strip.off);
  __builtin_memset(strip.resting, 0, sizeof strip.resting);
  Floats most[kVectors] = {};
  for (int source = strip.first_source; source < strip.end_source; ++source) {
    const Strip& from = machine.strips[source];
    float* const weights = square(strip, source);
    float* const resting = strip.resting[source < index   ? kEarlier
                                         : source > index ? kLater
                                                          : kOwn];
    copy_square(machine, from, strip, weights);
    Floats sums[kVectors] = {};
    for (int i = 0; i < from.count; ++i) {
      const float off = job.off[from.units[i]];
      for (int v = 0; v < kVectors; ++v) {
        const Floats weight = load(weights + i * kStrip + v * kLanes);
        const Floats size = (Floats)((Words)weight & 0x7FFFFFFFu);
        most[v] = size > most[v] ? size : most[v];
        sums[v] += off * weight;
      }
    }
    for (int v = 0; v < kVectors; ++v) {
      store(resting + v * kLanes, load(resting + v * kLanes) + sums[v]);
    }
  }
  for (int v = 1; v < kVectors; ++v) most[0] = most[v] > most[0] ? most[v] : most[0];
  strip.largest_weight = largest(most[0]);
}
