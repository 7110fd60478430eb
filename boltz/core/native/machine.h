// The sweep of a fully connected or a layered machine, which pays for each flip.
//
// A chain keeps the field on each strip. Before a strip is drawn, its field gains the weights of
// the units that have moved since it was last drawn. Where fewer units are on than would have
// moved, and now and then against drift, the field is summed afresh from those that are on. Where
// both are many, it comes from tables.

constexpr int kSourcesAtOnce = 4;  // strips; their weights on a strip then stay in cache
constexpr int kLinesAhead = kSourcesAtOnce * kStrip * kStrip * sizeof(float) / 64 / kMostChains;
// Tables pay if more than this share of the units move, and enough chains use them.
constexpr float kBusy = 0.4f;
constexpr int kLeastChainsForTables = 64;

BOLTZ_INLINE const Moves& moves_of(const Chain& chain, Side side) {
  return side == kEarlier ? chain.now : chain.before;
}

static void add_moves(const Strip& strip, int index, Side side, int first, int end, Chains& chains,
                      const int* chosen, int count) {
  for (int from = first; from < end; from += kSourcesAtOnce) {
    const int to = from + kSourcesAtOnce < end ? from + kSourcesAtOnce : end;
    const int32_t first_slot = strip.first_source * kStrip;
    for (int k = 0; k < count; ++k) {
      // The processor cannot foresee these reads. A full block of chains fetches all of the next
      // sources' weights, which follow in the panels, and each chain the moves of the next.
      prefetch<kLinesAhead, 2>(square(strip, to), k * kLinesAhead);
      const Moves& next = moves_of(chains.each[chosen[k + 1 < count ? k + 1 : k]], side);
      prefetch<3, 1>(next.list + next.starts[from]);
      const Moves& moves = moves_of(chains.each[chosen[k]], side);
      float* const field = chains.field(side, index, chosen[k]);
      Own gain = {};
      const Move* const last = moves.list + moves.starts[to];
      for (const Move* move = moves.list + moves.starts[from]; move < last; ++move) {
        gain.add(strip.panel + int64_t{move->slot - first_slot} * kStrip, move->amount);
      }
      const float* const old = moves.afresh && from == first ? strip.resting[side] : field;
#pragma GCC unroll 16
      for (int i = 0; i < kStrip; i += kLanes)
        store(field + i, load(old + i) + gain.field[i / kLanes]);
    }
  }
}

// Brings up to date the fields on strip `index` from the strips [first, end) on one side of it.
// A chain's way does not depend on the others of its block, so nor does its rounding on the
// threads.
static void update(const Job& job, const Machine& machine, int index, Side side, int first, int end,
                   Chains& chains) {
  if (first >= end) return;
  int num_units = 0, calm[kMostChains], busy[kMostChains], num_calm = 0, num_busy = 0;
  for (int s = first; s < end; ++s) num_units += machine.strips[s].count;
  const int most = job.num_chains < kLeastChainsForTables ? num_units : kBusy * num_units;
  for (int c = 0; c < chains.count; ++c) {
    const int32_t* const starts = moves_of(chains.each[c], side).starts;
    const bool many = starts[end] - starts[first] > most && chains.each[c].whole;
    calm[num_calm] = busy[num_busy] = c;
    num_busy += many, num_calm += !many;
  }
  add_moves(machine.strips[index], index, side, first, end, chains, calm, num_calm);
  if (num_busy) sum_by_tables(machine, index, side, first, end, chains, busy, num_busy);
}

BOLTZ_INLINE int end_of_earlier(const Stage& stage, const Strip& strip) {
  return stage.first_strip < strip.end_source ? stage.first_strip : strip.end_source;
}

BOLTZ_INLINE int first_later(const Stage& stage, const Strip& strip) {
  return stage.end_strip > strip.first_source ? stage.end_strip : strip.first_source;
}

BOLTZ_INLINE View view(const Machine& machine, const Stage& stage, int s, Chains& chains, int c) {
  alignas(64) static constexpr float none[kStrip] = {};
  const Strip& strip = machine.strips[s];
  const int64_t at = chains.at(s, c);
  return {strip,
          s,
          chains.each[c],
          chains.pieces[at],
          strip.first_source < end_of_earlier(stage, strip) ? chains.earlier[at] : none,
          first_later(stage, strip) < strip.end_source ? chains.later[at] : none,
          chains.bias_of(s, c),
          chains.base_of(s, c),
          machine.num_layers == 1 ? square(strip, s) : nullptr,
          machine.period == 1};
}

static void draw_large_group(const Job& job, const Machine& machine, const Stage& stage,
                             Chains& chains, int c) {
  for (int s = stage.first_strip; s < stage.end_strip; ++s) {
    alignas(64) float noise[2 * kStrip];
    strip_noise(machine.strips[s], chains.each + c, 1, true, noise);
    score(view(machine, stage, s, chains, c), noise, chains.scores + (s - stage.first_strip) * kStrip);
  }
  const int on = winner(chains.scores, nullptr, 0, 0, stage.sizes[0]);
  for (int s = stage.first_strip; s < stage.end_strip; ++s) {
    const View at = view(machine, stage, s, chains, c);
    const uint64_t wanted = uint64_t{on / kStrip == s - stage.first_strip} << on % kStrip;
    int32_t end = at.chain.now.starts[s];
    set_all(at, ~uint64_t{0}, wanted, end, nullptr);
    finish(job, at, end, nullptr);
  }
}

static void sweep_stage(const Job& job, const Machine& machine, const Stage& stage,
                        Chains& chains) {
  for (int s = stage.first_strip; s < stage.end_strip; ++s) {
    const Strip& strip = machine.strips[s];
    update(job, machine, s, kEarlier, strip.first_source, end_of_earlier(stage, strip), chains);
    update(job, machine, s, kLater, first_later(stage, strip), strip.end_source, chains);
  }
  alignas(64) float noises[(kNoisyChains + 1) * kStrip];
  const bool large = stage.end_strip - stage.first_strip > 1;
  for (int c = 0; c < chains.count; ++c) {
    const View at = view(machine, stage, stage.first_strip, chains, c);
    if (!large && c % kNoisyChains == 0) {
      const int count = chains.count - c < kNoisyChains ? chains.count - c : kNoisyChains;
      strip_noise(at.strip, chains.each + c, count, stage.num_groups, noises);
    }
    const float* const noise = noises + c % kNoisyChains * noise_stride(at.strip);
    if (large) {
      draw_large_group(job, machine, stage, chains, c);
    } else if (stage.num_groups) {
      const bool coupled = at.within && stage.num_groups > 1;
      (coupled ? draw_groups<true> : draw_groups<false>)(job, stage, at, noise);
    } else {
      (at.within ? draw_in_turn : draw_at_once)(job, at, noise);
    }
    for (int s = stage.first_strip; s < stage.end_strip; ++s) {
      chains.on[chains.at(s, c)] = chains.pieces[chains.at(s, c)].on;
    }
  }
}

static void sweep_machine(const Job& job, const Machine& machine, const Block& block) {
  Arena arena = {block.memory, 0};
  Chains chains = lay_out(job, machine, block.count, arena);
  read_chains(job, machine, block.first, chains);
  for (int64_t sweep = 0; sweep < job.num_sweeps; ++sweep) {
    for (int c = 0; c < chains.count; ++c) {
      Chain& chain = chains.each[c];
      const uint32_t* const key = row(job.keys, block.first + c);
      chain.key = for_sweep<uint32_t>({key[0], key[1]}, key[2] + static_cast<uint32_t>(sweep));
      chain.beta = row(job.betas, sweep)[(block.first + c) * job.beta_step];
      const Moves spare = chain.before;
      chain.before = chain.now;
      chain.now = spare;
      chain.now.afresh = sweep % machine.period == 0 || chain.num_lit <= chain.num_changed;
      chain.gap = chain.num_changed = chain.num_lit = 0;
    }
    for (int k = 0; k < machine.num_stages; ++k)
      sweep_stage(job, machine, machine.stages[k], chains);
    for (int c = 0; job.gaps && c < chains.count; ++c) {
      job.gaps[sweep * job.num_chains + block.first + c] = static_cast<float>(chains.each[c].gap);
    }
  }
  write_chains(job, machine, block.first, chains);
}
