// A block of a machine's chains, in the layout of the strips.

// A unit that has moved: its weights, times `amount`, are yet to be added to some fields.
struct Move {
  int32_t slot;
  float amount;
};

// The moves of one sweep of one chain, strip after strip.
struct Moves {
  Move* list;
  int32_t* starts;  // of each strip's, and the end of the last
  bool afresh;      // whether they are measured from all units off, and not from the sweep before
};

struct Chain {
  Pair<uint32_t> key;  // of this sweep
  uint32_t number;
  float beta;
  Moves now, before;
  int num_changed, num_lit;  // in this sweep
  double gap;
  bool whole;  // whether every unit started on or off
};

// One chain's share of one strip. A mask has a bit for each unit.
struct alignas(64) Piece {
  float x[kStrip];
  uint64_t on, free;
  uint64_t between;  // neither on nor off, as a caller's start or clamp may be
};

// Each array is [strips, chains], or [strips, 1] where the chains share it.
struct Chains {
  int count;
  Chain* each;
  Piece* pieces;
  uint64_t* on;              // the pieces' masks again, close together
  float (*earlier)[kStrip];  // the field from the strips that are drawn before this one
  float (*later)[kStrip];
  float (*bias)[kStrip];
  float (*base)[kStrip];
  int num_biases, num_bases;
  float* scores;  // of the stage being drawn

  int64_t at(int strip, int chain) const { return int64_t{strip} * count + chain; }
  float* field(Side side, int strip, int chain) const {
    return (side == kEarlier ? earlier : later)[at(strip, chain)];
  }
  float* bias_of(int strip, int chain) const { return shared(bias, num_biases, strip, chain); }
  float* base_of(int strip, int chain) const { return shared(base, num_bases, strip, chain); }

  static float* shared(float (*array)[kStrip], int64_t copies, int strip, int chain) {
    return array[strip * copies + (copies > 1 ? chain : 0)];
  }
};

static Chains lay_out(const Job& job, const Machine& machine, int count, Arena& arena) {
  const int64_t strips = machine.num_strips;
  Chains chains;
  chains.count = count;
  chains.num_biases = job.bias.stride ? count : 1;
  chains.num_bases = job.base.stride ? count : 1;
  chains.each = arena.take<Chain>(count);
  chains.pieces = arena.take<Piece>(strips * count);
  chains.on = arena.take<uint64_t>(strips * count);
  chains.earlier = arena.take<float[kStrip]>(strips * count);
  chains.later = arena.take<float[kStrip]>(strips * count);
  chains.bias = arena.take<float[kStrip]>(strips * chains.num_biases);
  chains.base = arena.take<float[kStrip]>(strips * chains.num_bases);
  chains.scores = arena.take<float>(strips * kStrip);
  for (int c = 0; c < 2 * count; ++c) {
    const Moves moves = {arena.take<Move>(job.num_units + 1), arena.take<int32_t>(strips + 1),
                         true};
    if (arena.memory) (c % 2 ? chains.each[c / 2].now : chains.each[c / 2].before) = moves;
  }
  return chains;
}

static int64_t machine_bytes(const Job& job, const Machine& machine, int num_chains) {
  Arena arena = {nullptr, 0};
  lay_out(job, machine, num_chains, arena);
  return arena.used;
}

// Lists the units of strip `index` that are not off.
BOLTZ_INLINE void list_lit(const Strip& strip, int index, const Piece& piece, Moves& moves) {
  int32_t end = moves.starts[index];
  for (uint64_t lit = piece.on | piece.between; lit; lit &= lit - 1) {
    const int i = lowest(lit);
    moves.list[end++] = {index * kStrip + i, piece.x[i] - strip.off[i]};
  }
  moves.starts[index + 1] = end;
}

static void read_piece(const Job& job, const Strip& strip, int64_t chain, Piece& piece) {
  gather(strip, job.states + chain * job.num_units, 0, piece.x);
  uint64_t not_on = 0, not_off = 0, held = 0;
  for (int i = 0; i < kStrip; i += kLanes) {
    const Floats x = load(piece.x + i), one = splat(1);
    not_on |= where_above(x != one ? one : Floats{}, Floats{}) << i;
    not_off |= where_above(x != load(strip.off + i) ? one : Floats{}, Floats{}) << i;
  }
  if (job.clamp.data) {
    const bool* const clamp = row(job.clamp, chain);
    for (int i = 0; i < strip.count; ++i) held |= uint64_t{clamp[strip.units[i]]} << i;
  }
  piece.on = ~not_on;
  piece.between = not_on & not_off;
  piece.free = ~held & first_bits(strip.count);
}

static void read_chains(const Job& job, const Machine& machine, int64_t first, Chains& chains) {
  for (int c = 0; c < chains.count; ++c) {
    Chain& chain = chains.each[c];
    chain.number = job.chains[first + c];
    chain.whole = true;
    chain.now.starts[0] = chain.before.starts[0] = chain.num_changed = chain.num_lit = 0;
    for (int s = 0; s < machine.num_strips; ++s) {
      const Strip& strip = machine.strips[s];
      Piece& piece = chains.pieces[chains.at(s, c)];
      read_piece(job, strip, first + c, piece);
      chains.on[chains.at(s, c)] = piece.on;
      chain.whole &= !piece.between;
      list_lit(strip, s, piece, chain.now);
      if (c < chains.num_biases) gather(strip, row(job.bias, first + c), 0, chains.bias_of(s, c));
      if (c < chains.num_bases) gather(strip, row(job.base, first + c), 0, chains.base_of(s, c));
    }
  }
}

static void write_chains(const Job& job, const Machine& machine, int64_t first, Chains& chains) {
  for (int c = 0; c < chains.count; ++c) {
    float* const out = job.swept + (first + c) * job.num_units;
    for (int s = 0; s < machine.num_strips; ++s) {
      const Strip& strip = machine.strips[s];
      const float* const x = chains.pieces[chains.at(s, c)].x;
      if (strip.in_order) {
        __builtin_memcpy(out + strip.units[0], x, strip.count * sizeof(float));
      } else {
        for (int i = 0; i < strip.count; ++i) out[strip.units[i]] = x[i];
      }
    }
  }
}
