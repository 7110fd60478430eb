// The sweep of a sparse graph, with a chain in each lane.

constexpr int kNodesAtOnce = 64;  // whose random numbers are made together

struct Lanes {
  Floats* x;            // [nodes + 1]; the links that fill out a table point at the last
  Floats *bias, *base;  // [nodes]; null where the chains share it
  uint32_t* held;       // [nodes]: a bit for each lane; null without a clamp
};

static Lanes lay_out(const Job& job, Arena& arena) {
  const int64_t n = job.num_units;
  return {arena.take<Floats>(n + 1), job.bias.stride ? arena.take<Floats>(n) : nullptr,
          job.base.stride ? arena.take<Floats>(n) : nullptr,
          job.clamp.data ? arena.take<uint32_t>(n) : nullptr};
}

static int64_t graph_bytes(const Job& job) {
  Arena arena = {nullptr, 0};
  lay_out(job, arena);
  return arena.used;
}

// Lanes beyond the block's chains repeat its last.
BOLTZ_INLINE int64_t chain_in(const Block& block, int lane) {
  return block.first + (lane < block.count ? lane : block.count - 1);
}

static void read_lanes(const Job& job, const Rows<float>& rows, const Block& block, Floats* out) {
  for (int64_t first = 0; first < job.num_units; first += kNodesAtOnce) {
    const int64_t end = first + kNodesAtOnce < job.num_units ? first + kNodesAtOnce : job.num_units;
    for (int lane = 0; lane < kLanes; ++lane) {
      const float* const from = row(rows, chain_in(block, lane));
      for (int64_t i = first; i < end; ++i) out[i][lane] = from[i];
    }
  }
}

static void write_lanes(const Job& job, const Block& block, const Floats* x) {
  for (int64_t first = 0; first < job.num_units; first += kNodesAtOnce) {
    const int64_t end = first + kNodesAtOnce < job.num_units ? first + kNodesAtOnce : job.num_units;
    for (int lane = 0; lane < block.count; ++lane) {
      float* const to = job.swept + (block.first + lane) * job.num_units;
      for (int64_t i = first; i < end; ++i) to[i] = x[i][lane];
    }
  }
}

static void read_clamp(const Job& job, const Block& block, uint32_t* held) {
  __builtin_memset(held, 0, job.num_units * sizeof *held);
  for (int lane = 0; lane < block.count; ++lane) {
    const auto* const clamp = reinterpret_cast<const uint8_t*>(row(job.clamp, block.first + lane));
    for (int64_t i = 0; i < job.num_units; ++i) held[i] |= uint32_t{clamp[i]} << lane;
  }
}

static void node_noise(const Pair<Words>& key, Words chains, const int32_t* nodes, int count,
                       float* out) {
  for (int k = 0; k < count; k += 4) {
    Words units[4];
    for (int i = 0; i < 4; ++i) units[i] = (Words)(nodes[k + i < count ? k + i : k] + Ints{});
    bits_of<4>(key, chains, units, out + k * kLanes);
  }
  logistics(out, count);
}

// They are summed among themselves first, so that they need not wait for the links before them.
template <int N, bool kGaps>
BOLTZ_INLINE void add_links(const Link* links, const Floats* x, Floats& field, Floats& earlier) {
  Floats all = links->weight * x[links->node], some = links->earlier * x[links->node];
#pragma GCC unroll 4
  for (int i = 1; i < N; ++i) {
    all += links[i].weight * x[links[i].node];
    some += links[i].earlier * x[links[i].node];
  }
  field += all;
  if (kGaps) earlier += some;
}

// Draws `count` nodes from place `first` on, and returns their share of G − G₀.
template <bool kGaps>
static Floats draw_nodes(const Job& job, const Graph& graph, const Lanes lanes, int64_t first,
                         int count, Floats beta, const float* noise) {
  const float *const biases = job.bias.data, *const bases = job.base.data, *const offs = job.off;
  const Link* link = graph.links + graph.starts[first];
  Floats gap{};
  for (int k = 0; k < count; ++k) {
    const int32_t node = graph.nodes[first + k];
    Floats field{}, earlier{};
    const Link* const end = graph.links + graph.starts[first + k + 1];
    for (; end - link >= 4; link += 4) add_links<4, kGaps>(link, lanes.x, field, earlier);
    for (; link < end; ++link) add_links<1, kGaps>(link, lanes.x, field, earlier);
    const Floats bias = lanes.bias ? lanes.bias[node] : splat(biases[node]);
    const Floats base = lanes.base ? lanes.base[node] : splat(bases[node]), off = splat(offs[node]);
    const Floats logit = (1 - off) * (base + beta * (field + bias - base));
    Floats x = logit > load(noise + k * kLanes) ? splat(1) : off;
    if (lanes.held) x = lanes_of(lanes.held[node]) ? lanes.x[node] : x;
    lanes.x[node] = x;
    if (kGaps) gap += x * (earlier + (bias - base));
  }
  return gap;
}

static void sweep_graph(const Job& job, const Graph& graph, const Block& block) {
  Arena arena = {block.memory, 0};
  const Lanes lanes = lay_out(job, arena);
  read_lanes(job, {job.states, job.num_units}, block, lanes.x);
  lanes.x[job.num_units] = Floats{};
  if (lanes.bias) read_lanes(job, job.bias, block, lanes.bias);
  if (lanes.base) read_lanes(job, job.base, block, lanes.base);
  if (lanes.held) read_clamp(job, block, lanes.held);
  Pair<Words> keys = {};
  Words chains{}, first_sweep{};
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t* const key = row(job.keys, chain_in(block, lane));
    keys.first[lane] = key[0], keys.second[lane] = key[1], first_sweep[lane] = key[2];
    chains[lane] = job.chains[chain_in(block, lane)];
  }

  const auto draw = job.gaps ? draw_nodes<true> : draw_nodes<false>;
  for (int64_t sweep = 0; sweep < job.num_sweeps; ++sweep) {
    const Pair<Words> key = for_sweep<Words>(keys, first_sweep + static_cast<uint32_t>(sweep));
    Floats beta{};
    for (int lane = 0; lane < kLanes; ++lane) {
      beta[lane] = row(job.betas, sweep)[chain_in(block, lane) * job.beta_step];
    }
    double gaps[kLanes] = {};
    for (int64_t first = 0; first < job.num_units; first += kNodesAtOnce) {
      const int count = job.num_units - first < kNodesAtOnce ? job.num_units - first : kNodesAtOnce;
      alignas(64) float noise[kNodesAtOnce * kLanes];
      node_noise(key, chains, graph.nodes + first, count, noise);
      const Floats gap = draw(job, graph, lanes, first, count, beta, noise);
      for (int lane = 0; lane < kLanes; ++lane) gaps[lane] += gap[lane];
    }
    for (int lane = 0; job.gaps && lane < block.count; ++lane) {
      job.gaps[sweep * job.num_chains + block.first + lane] = static_cast<float>(gaps[lane]);
    }
  }
  write_lanes(job, block, lanes.x);
}
