// The sweep of a Potts model: each site in turn, for a whole block of chains.

constexpr int kDrawnAtOnce = kStrip / kParts;  // chains, whose random numbers are made together

// A chain, and the best of the states that it has weighed for the site being drawn.
struct Walker {
  Pair<uint32_t> key;
  float beta, score, gain;
  int code;
  double gap;
};

struct Walkers {
  Coded coded;
  Walker* each;
  Slab* earlier;  // the field from the sites before this one
  bool* open;     // [sites]: whether any chain may change it
  char* memory;
};

static Walkers lay_out(const Potts& potts, int count, Arena& arena) {
  return {{nullptr, arena.take<uint16_t>((potts.num_sites + 1) * count),
           arena.take<bool>(potts.num_sites), count},
          arena.take<Walker>(count),
          arena.take<Slab>(count),
          arena.take<bool>(potts.num_sites),
          arena.take<char>(blocks_bytes(potts, count))};
}

static int64_t potts_bytes(const Potts& potts, int num_chains) {
  Arena arena = {nullptr, 0};
  lay_out(potts, num_chains, arena);
  return arena.used;
}

BOLTZ_INLINE bool is_held(const Job& job, const Potts& potts, int64_t chain, int64_t site) {
  if (!job.clamp.data) return false;
  return !__builtin_memchr(row(job.clamp, chain) + site * potts.num_states, 0, potts.num_states);
}

// Weighs the span's states in `count` chains from the one numbered `from` in the block.
static void weigh(const Job& job, const Potts& potts, const Block& block, const Span& span,
                  const Walkers& walkers, const Slab* later, int from, int count) {
  const int64_t unit = unit_of(potts, span);
  Slab scores[kDrawnAtOnce], bias = {}, base = {};
  for (int c = 0; c < count; ++c) {
    const Pair<uint32_t> key = walkers.each[from + c].key;
    Words units[kParts];
    for (int v = 0; v < kParts; ++v) {
      units[v] = (Words)lane_numbers() + static_cast<uint32_t>(unit + v * kLanes);
    }
    bits_of<kParts>({key.first + Words{}, key.second + Words{}},
                    job.chains[block.first + from + c] + Words{}, units, scores[c].numbers());
  }
  gumbels(scores[0].numbers(), count * kParts);
  for (int c = from; c < from + count; ++c) {
    const int64_t chain = block.first + c;
    Walker& walker = walkers.each[c];
    Slab &score = scores[c - from], gains;
    if (c == from || job.bias.stride) copy(row(job.bias, chain) + unit, bias.numbers(), span.count);
    if (c == from || job.base.stride) copy(row(job.base, chain) + unit, base.numbers(), span.count);
    for (int v = 0; v < kParts; ++v) {
      gains.part[v] = walkers.earlier[c].part[v] + (bias.part[v] - base.part[v]);
      score.part[v] += base.part[v] + walker.beta * (gains.part[v] + later[c].part[v]);
    }
    const float* const x = job.states + chain * job.num_units + unit;
    if (is_held(job, potts, chain, span.site)) {
      for (int a = 0; job.gaps && a < span.count; ++a) walker.gain += x[a] * gains.numbers()[a];
      continue;
    }
    for (int a = 0; job.clamp.data && a < span.count; ++a) {
      if (row(job.clamp, chain)[unit + a]) score.numbers()[a] = x[a] > 0 ? kHold : -kHold;
    }
    const int best = winner(score.numbers(), nullptr, 0, 0, span.count);
    if (!span.first || score.numbers()[best] > walker.score) {
      walker.score = score.numbers()[best], walker.gain = gains.numbers()[best];
      walker.code = span.first + best;
    }
  }
}

// Each coupling joins G − G₀ at the end of it that is drawn last.
static void draw_site(const Job& job, const Potts& potts, const Block& block, int64_t site,
                      const Walkers& walkers, Entry* table, Slab* later) {
  uint16_t* const codes = walkers.coded.codes + site * block.count;
  const Tie* const* const ties = potts.ties + 2 * site;
  for (int c = 0; c < block.count; ++c) walkers.each[c].gain = 0, walkers.each[c].code = codes[c];
  for (int first = 0; first < potts.num_states; first += kWidth) {
    const Span span = span_of(potts, site, first);
    __builtin_memset(walkers.earlier, 0, block.count * sizeof(Slab));
    __builtin_memset(later, 0, block.count * sizeof(Slab));
    add_fields(potts, walkers.coded, span, ties[0], ties[1], table, walkers.earlier);
    if (walkers.open[site]) add_fields(potts, walkers.coded, span, ties[1], ties[2], table, later);
    for (int c = 0; c < block.count; c += kDrawnAtOnce) {
      const int count = block.count - c < kDrawnAtOnce ? block.count - c : kDrawnAtOnce;
      weigh(job, potts, block, span, walkers, later, c, count);
    }
  }
  for (int c = 0; c < block.count; ++c) {
    codes[c] = walkers.each[c].code;
    walkers.each[c].gap += walkers.each[c].gain;
  }
}

static void sweep_potts(const Job& job, const Potts& potts, const Block& block) {
  Arena arena = {block.memory, 0};
  Walkers walkers = lay_out(potts, block.count, arena);
  Entry* table;
  Slab* const later = cleared(potts, walkers.memory, table);
  walkers.coded.states = job.states + block.first * job.num_units;
  for (int64_t site = 0; site < potts.num_sites; ++site) {
    walkers.coded.any_loose[site] = walkers.open[site] = false;
    for (int c = 0; c < block.count && !walkers.open[site]; ++c) {
      walkers.open[site] = !is_held(job, potts, block.first + c, site);
    }
  }
  encode(potts, walkers.coded, 0, block.count);

  for (int64_t sweep = 0; sweep < job.num_sweeps; ++sweep) {
    for (int c = 0; c < block.count; ++c) {
      const uint32_t* const key = row(job.keys, block.first + c);
      const uint32_t number = key[2] + static_cast<uint32_t>(sweep);
      walkers.each[c] = {for_sweep<uint32_t>({key[0], key[1]}, number),
                         row(job.betas, sweep)[(block.first + c) * job.beta_step]};
    }
    for (int64_t site = 0; site < potts.num_sites; ++site) {
      if (walkers.open[site] || job.gaps) draw_site(job, potts, block, site, walkers, table, later);
    }
    for (int c = 0; job.gaps && c < block.count; ++c) {
      job.gaps[sweep * job.num_chains + block.first + c] = static_cast<float>(walkers.each[c].gap);
    }
  }

  for (int c = 0, q = potts.num_states; c < block.count; ++c) {
    const float* const before = walkers.coded.states + c * job.num_units;
    float* const after = job.swept + (block.first + c) * job.num_units;
    __builtin_memset(after, 0, job.num_units * sizeof(float));
    for (int64_t site = 0; site < potts.num_sites; ++site) {
      const int code = walkers.coded.codes[site * block.count + c];
      if (code < q) after[site * q + code] = 1;
      if (code > q) __builtin_memcpy(after + site * q, before + site * q, q * sizeof(float));
    }
  }
}
