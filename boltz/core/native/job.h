// What the handlers give the kernels. It is plain data, so that no function which was compiled for
// one instruction set is shared with another.
#pragma once

#include <cstdint>

namespace boltz {

// An array with a row for each chain, or one row for all (stride 0), or absent (null).
template <typename T>
struct Rows {
  const T* data;
  int64_t stride;
};

// Chains sample G_β = G₀ + β (G − G₀), where G₀(x) = base · x.
struct Job {
  int64_t num_chains, num_units, num_sweeps;
  Rows<uint32_t> keys;     // two words of key, and the number of the first sweep
  const uint32_t* chains;  // each chain's global index
  const float* states;
  Rows<bool> clamp;
  Rows<float> bias, base;
  Rows<float> betas;  // here a row is a sweep's
  int64_t beta_step;  // from chain to chain in such a row
  const float* off;   // each unit's value when it is off
  float* swept;
  float* gaps;  // [sweeps, chains]: G − G₀ after each; null if it is not wanted
};

constexpr int kStrip = 64;  // a strip's states fit in one word, and its fields in registers

// In a block. More reuse a strip's weights more often, but push each other's fields out of cache.
constexpr int kMostChains = 128;

// Up to kStrip units of one layer. The strips lie in the order in which they are drawn, and a
// unit's *slot* is its place when they are laid end to end.
struct Strip {
  const int32_t* units;
  int count;
  bool in_order;  // whether the units are consecutive
  int layer;
  int first_source, end_source;  // the strips that it is coupled to
  float* panel;                  // [the sources' slots, kStrip]: their weights on it
  alignas(64) float off[kStrip];
  // The field on it when every unit is off: from earlier strips, from itself and from later ones.
  alignas(64) float resting[3][kStrip];
  float largest_weight;
};

enum Side { kEarlier, kOwn, kLater };

// One strip of sites, or the several strips of one large group.
struct Stage {
  int first_strip, end_strip;
  const int32_t* sizes;  // of its one-hot groups
  int num_groups;        // 0 for two-valued units
};

struct Layer {
  int64_t first_unit, size;
  const float* weights;  // to the next layer, or within the only one
};

// A fully connected machine, which is one layer, or a layered one.
struct Machine {
  const Layer* layers;
  Strip* strips;
  const Stage* stages;
  int num_layers, num_strips, num_stages;
  int period;  // of the sweeps at which the fields are summed afresh
};

struct Link {
  int32_t node;
  float weight;
  float earlier;  // the weight if that node is drawn before this one, and else 0
};

// A sparse graph, in the order in which its nodes are drawn.
struct Graph {
  const int32_t* nodes;
  const int64_t* starts;  // of each one's links
  const Link* links;
};

// A site's neighbour, and the block of weights between them.
struct Tie {
  int32_t site, block;
};

// A block is [the earlier site's states, the later one's].
struct Potts {
  int64_t num_sites;
  int num_states;
  const float* weights;
  int64_t num_weights;
  const Tie* const* ties;  // [2 × sites + 1]: where each site's earlier and later neighbours begin
};

// Rows of units, with the state of each site: num_states where none of its units is on, and one
// more where it is *loose*, that is, neither so nor one-hot.
struct Coded {
  const float* states;
  uint16_t* codes;  // [sites + 1, count]
  bool* any_loose;  // [sites]
  int64_t count;
};

// The chains [first, first + count), and memory to sweep them in, aligned to 64 bytes.
struct Block {
  int64_t first;
  int count;
  char* memory;
};

// The kernels for one instruction set.
struct Kernels {
  int lanes;
  void (*pack)(const Job&, const Machine&, int strip);
  int64_t (*machine_bytes)(const Job&, const Machine&, int num_chains);
  void (*sweep_machine)(const Job&, const Machine&, const Block&);
  int64_t (*graph_bytes)(const Job&);
  void (*sweep_graph)(const Job&, const Graph&, const Block&);  // of at most `lanes` chains
  int64_t (*potts_bytes)(const Potts&, int num_chains);
  void (*sweep_potts)(const Job&, const Potts&, const Block&);
  int64_t (*blocks_bytes)(const Potts&, int64_t num_rows);
  void (*encode)(const Potts&, const Coded&, int64_t first_row, int64_t end_row);
  void (*couple)(const Potts&, const Coded&, int64_t site, float* out, char* memory);
  void (*outer)(const Potts&, const Coded&, int64_t site, bool later, const float* r, float* out,
                char* memory);
};

namespace portable {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}

}  // namespace boltz
