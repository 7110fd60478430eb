// Drawing the sites of one stage of one chain, given the field from all the other stages.

constexpr float kHold = 1e30f;  // a score that no draw overcomes

// One chain's view of one strip.
struct View {
  const Strip& strip;
  int index;
  Chain& chain;
  Piece& piece;
  const float *earlier, *later, *bias, *base;
  const float* within;  // the weights among the strip's own units; null if there are none
  bool careful;         // whether a weight is so large that taking it back would lose the others
};

// The field on a strip from its own units.
struct Own {
  Floats field[kVectors];

  BOLTZ_INLINE void add(const float* weights, float amount) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) field[v] += amount * load(weights + v * kLanes);
  }

  BOLTZ_INLINE void sum(const View& at) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) field[v] = load(at.strip.resting[kOwn] + v * kLanes);
    for (uint64_t lit = at.piece.on | at.piece.between; lit; lit &= lit - 1) {
      const int i = lowest(lit);
      add(at.within + i * kStrip, at.piece.x[i] - at.strip.off[i]);
    }
  }
};

constexpr int kNoisyChains = kStrip / kVectors;  // whose random numbers are made together

// How far apart `strip_noise` puts the chains. What lies beyond a strip's units is never used.
BOLTZ_INLINE int noise_stride(const Strip& strip) {
  return strip.count > 2 * kLanes ? kStrip : 2 * kLanes;
}

// For up to kNoisyChains chains. One alone would leave the processor waiting for each result.
static void strip_noise(const Strip& strip, const Chain* chains, int count, bool gumbel,
                        float* out) {
  const int stride = noise_stride(strip);
  for (int c = 0; c < count; ++c) {
    const Pair<Words> key = {chains[c].key.first + Words{}, chains[c].key.second + Words{}};
    const Words number = chains[c].number + Words{};
    Words units[4];
    if (stride < 4 * kLanes) {
      for (int v = 0; v < 2; ++v) units[v] = load<Words>(strip.units + v * kLanes);
      bits_of<2>(key, number, units, out + c * stride);
      continue;
    }
    for (int i = 0; i < kStrip; i += 4 * kLanes) {
      for (int v = 0; v < 4; ++v) units[v] = load<Words>(strip.units + i + v * kLanes);
      bits_of<4>(key, number, units, out + c * stride + i);
    }
  }
  (gumbel ? gumbels : logistics)(out, count * stride / kLanes);
  __builtin_memset(out + count * stride, 0, kStrip * sizeof(float));
}

// The field under G_β, but for that of the strip's own units.
BOLTZ_INLINE Floats felt(const View& at, int i) {
  const Floats field = load(at.earlier + i) + load(at.later + i) + load(at.bias + i);
  return load(at.base + i) + at.chain.beta * (field - load(at.base + i));
}

// Sets unit i, and notes the move at `end` of the chain's list. Returns by how much it moved.
BOLTZ_INLINE float set(const View& at, int i, bool on, int32_t& end) {
  const float off = at.strip.off[i], value = off + (1 - off) * static_cast<float>(on);
  const float amount = value - at.piece.x[i];
  at.piece.x[i] = value;
  at.chain.now.list[end++] = {at.index * kStrip + i, amount};
  return amount;
}

// Sets the units of `which` as they are in `wanted`.
BOLTZ_INLINE void set_all(const View& at, uint64_t which, uint64_t wanted, int32_t& end, Own* own) {
  uint64_t changed = ((wanted ^ at.piece.on) | at.piece.between) & at.piece.free & which;
  at.piece.on = (at.piece.on & ~changed) | (wanted & changed);
  at.piece.between &= ~changed;
  for (; changed; changed &= changed - 1) {
    const int i = lowest(changed);
    const float amount = set(at, i, wanted >> i & 1, end);
    if (own) own->add(at.within + i * kStrip, amount);
  }
  if (own && at.careful) own->sum(at);
}

// Closes a strip's moves at `end`. Each coupling joins G − G₀ at the end of it that is drawn last.
BOLTZ_INLINE void finish(const Job& job, const View& at, int32_t end, const Own* own) {
  Chain& chain = at.chain;
  chain.num_changed += end - chain.now.starts[at.index];
  chain.num_lit += __builtin_popcountll(at.piece.on);
  chain.now.starts[at.index + 1] = end;
  if (chain.now.afresh) list_lit(at.strip, at.index, at.piece, chain.now);
  if (!job.gaps) return;
  Floats gap{};
#pragma GCC unroll 16
  for (int i = 0; i < kStrip; i += kLanes) {
    const Floats field = load(at.earlier + i) + (load(at.bias + i) - load(at.base + i));
    gap += load(at.piece.x + i) * (own ? field + 0.5f * own->field[i / kLanes] : field);
  }
  chain.gap += total(gap);
}

// A two-valued unit is on when its field exceeds its threshold.
BOLTZ_INLINE Floats threshold(const View& at, const float* noise, int i) {
  return load(noise + i) * (1 + 0.5f * load(at.strip.off + i));  // off is 0 or −1
}

static void draw_at_once(const Job& job, const View& at, const float* noise) {
  uint64_t wanted = 0;
#pragma GCC unroll 16
  for (int i = 0; i < kStrip; i += kLanes) {
    wanted |= where_above(felt(at, i), threshold(at, noise, i)) << i;
  }
  int32_t end = at.chain.now.starts[at.index];
  set_all(at, ~uint64_t{0}, wanted, end, nullptr);
  finish(job, at, end, nullptr);
}

// Coupled units are drawn in turn. But one that stays as it is changes no field, so all are
// compared at once, and the sweep goes straight to the next that flips.
static void draw_in_turn(const Job& job, const View& at, const float* noise) {
  // What a unit would move by, in turning off and on. Each flip waits for the one before it, so
  // that is not worked out then.
  alignas(64) float amounts[2][kStrip], needed[kStrip];
  for (int i = 0; i < kStrip; i += kLanes) {
    store(needed + i, threshold(at, noise, i) - felt(at, i));
    store(amounts[0] + i, load(at.strip.off + i) - load(at.piece.x + i));
    store(amounts[1] + i, 1 - load(at.piece.x + i));
  }
  const uint64_t was_on = at.piece.on, between = at.piece.between;
  Own own;
  own.sum(at);
  const float beta = at.chain.beta;
  int32_t end = at.chain.now.starts[at.index];
  for (uint64_t ahead = at.piece.free;;) {
    uint64_t wanted = 0;
#pragma GCC unroll 16
    for (int i = 0; i < kStrip; i += kLanes) {
      wanted |= where_above(beta * own.field[i / kLanes], load(needed + i)) << i;
    }
    const uint64_t changed = ((wanted ^ was_on) | between) & ahead;
    if (!changed) break;
    const int i = lowest(changed);
    const uint64_t bit = changed & -changed;
    at.piece.on = (at.piece.on & ~bit) | (wanted & bit);
    at.piece.between &= ~bit;
    own.add(at.within + i * kStrip, amounts[wanted >> i & 1][i]);
    set(at, i, wanted & bit, end);
    if (at.careful) own.sum(at);
    ahead &= ~(changed ^ (changed - 1));
  }
  finish(job, at, end, &own);
}

// In a group, the unit with the largest score is on. A clamp on some of it bears on the rest.
static void score(const View& at, const float* noise, float* scores) {
  for (int i = 0; i < kStrip; i += kLanes) {
    const Floats held = load(at.piece.x + i) > 0 ? splat(kHold) : splat(-kHold);
    store(scores + i, lanes_of(at.piece.free >> i) ? load(noise + i) + felt(at, i) : held);
  }
}

// The best of the slots [first, end), even if none has a score that is a number.
BOLTZ_INLINE int winner(const float* scores, const Own* own, float beta, int first, int end) {
  Floats best = splat(-kInfinity);
  Ints where = first + Ints{};
  for (int i = first / kLanes * kLanes; i < end; i += kLanes) {
    const Ints slots = i + lane_numbers();
    Floats each = own ? load(scores + i) + beta * own->field[i / kLanes] : load(scores + i);
    each = (Words)(slots - first) < static_cast<uint32_t>(end - first) ? each : best;
    where = each > best ? slots : where;
    best = each > best ? each : best;
  }
  return where[lowest(~where_above(splat(largest(best)), best))];
}

template <bool kCoupled>
static void draw_groups(const Job& job, const Stage& stage, const View& at, const float* noise) {
  alignas(64) float scores[kStrip];
  score(at, noise, scores);
  Own field, *const own = kCoupled ? &field : nullptr;
  if (kCoupled) field.sum(at);
  int32_t end = at.chain.now.starts[at.index];
  for (int group = 0, first = 0; group < stage.num_groups; first += stage.sizes[group++]) {
    const int size = stage.sizes[group],
              on = winner(scores, own, at.chain.beta, first, first + size);
    set_all(at, first_bits(size) << first, uint64_t{1} << on, end, own);
  }
  finish(job, at, end, own);
}
