// The calls that XLA makes, through jax.ffi. kernels/native.py and core/couple.py give them their
// arguments.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>
#include <numeric>
#include <vector>

#include "job.h"
#include "workers.h"
#include "xla/ffi/api/ffi.h"

#define BOLTZ_EXPORT extern "C" __attribute__((visibility("default")))

// The widest vectors that this processor has.
BOLTZ_EXPORT int boltz_lanes() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) return 16;
    if (__builtin_cpu_supports("avx2")) return 8;
  }
#endif
  return 4;
}

BOLTZ_EXPORT int boltz_interface() { return 1000 * XLA_FFI_API_MAJOR + XLA_FFI_API_MINOR; }

BOLTZ_EXPORT uint32_t boltz_sources() { return BOLTZ_SOURCES; }

namespace boltz {
namespace {

namespace ffi = xla::ffi;

using Floats = ffi::Buffer<ffi::F32>;
using Ints = ffi::Buffer<ffi::S32>;
using Words = ffi::Buffer<ffi::U32>;

// Rounding errors in a kept field grow with the weights that have passed through it.
constexpr float kLongestPeriod = 32, kWeightTimesPeriod = 256;

constexpr int kMostRows = 512;  // a Potts model's chains that share one reading of its weights

const Kernels& kernels_of(int lanes) {
#ifdef __x86_64__
  lanes = std::min(lanes, boltz_lanes());
  if (lanes >= 8) return lanes >= 16 ? avx512::kernels : avx2::kernels;
#endif
  return portable::kernels;
}

int64_t share(int64_t total, int64_t parts) { return (total + parts - 1) / parts; }

template <typename Buffer>
auto rows_of(const Buffer& buffer) {
  const auto shape = buffer.dimensions();
  using Entry = std::remove_pointer_t<decltype(buffer.typed_data())>;
  return Rows<Entry>{shape[0] ? buffer.typed_data() : nullptr, shape[0] > 1 ? shape[1] : 0};
}

// Of blocks of at most `most` chains, of which every worker gets as many.
int even_size(const Job& job, const Workers& workers, int most) {
  const int64_t rounds = share(job.num_chains, most * workers.count);
  return static_cast<int>(share(job.num_chains, rounds * workers.count));
}

// Sweeps all the chains, `size` at a time.
template <typename Sweep>
void in_blocks(const Job& job, Workers& workers, int64_t size, int64_t num_bytes, Sweep sweep) {
  const int64_t num_blocks = share(job.num_chains, size);
  const Memory memory = allocate(num_bytes * std::min<int64_t>(workers.count, num_blocks));
  workers.run(num_blocks, [&](int64_t index, int worker) {
    const int count = static_cast<int>(std::min(size, job.num_chains - index * size));
    sweep(Block{index * size, count, memory.get() + worker * num_bytes});
  });
}

std::vector<Layer> layers_of(const Job& job, const ffi::RemainingArgs& arrays) {
  std::vector<Layer> layers = {{0, job.num_units, nullptr}};
  for (size_t k = 3; k < arrays.size(); ++k) {
    const Floats weights = *arrays.get<Floats>(k);
    const auto shape = weights.dimensions();
    layers.back() = {layers.back().first_unit, shape[0], weights.typed_data()};
    if (shape[0] < job.num_units)
      layers.push_back({layers.back().first_unit + shape[0], shape[1], nullptr});
  }
  return layers;
}

// `arrays` are the three of a `Plan` in kernels/strips.py, and then the weights.
void machine(const Job& job, const Kernels& kernels, ffi::ThreadPool pool,
             const ffi::RemainingArgs& arrays) {
  const Ints units = *arrays.get<Ints>(0), table = *arrays.get<Ints>(1);
  const int32_t* sizes = arrays.get<Ints>(2)->typed_data();
  const std::vector<Layer> layers = layers_of(job, arrays);
  std::vector<Stage> stages;
  std::vector<Strip> strips(units.dimensions()[0]);
  int64_t num_squares = 0;
  for (int k = 0, s = 0; k < table.dimensions()[0]; ++k) {
    const int32_t* const stage = table.typed_data() + 5 * k;
    stages.push_back({s, s + static_cast<int>(share(stage[0], kStrip)), sizes, stage[1]});
    sizes += stage[1];
    for (int left = stage[0]; left > 0; left -= kStrip, ++s) {
      Strip& strip = strips[s];
      strip.units = units.typed_data() + int64_t{s} * kStrip;
      strip.count = std::min(left, kStrip);
      strip.in_order = true;
      for (int i = 0; i < strip.count; ++i) strip.in_order &= strip.units[i] == strip.units[0] + i;
      strip.layer = stage[2], strip.first_source = stage[3], strip.end_source = stage[4];
      num_squares += strip.end_source - strip.first_source;
    }
  }
  const int64_t num_weights = num_squares * kStrip * kStrip;
  const Memory panels = allocate(num_weights * sizeof(float));
  float* panel = reinterpret_cast<float*>(panels.get());
  for (Strip& strip : strips) {
    strip.panel = panel;
    panel += int64_t{strip.end_source - strip.first_source} * kStrip * kStrip;
  }

  Machine machine = {layers.data(),
                     strips.data(),
                     stages.data(),
                     static_cast<int>(layers.size()),
                     static_cast<int>(strips.size()),
                     static_cast<int>(stages.size()),
                     1};
  Workers(pool, num_weights).run(machine.num_strips, [&](int64_t s, int) {
    kernels.pack(job, machine, s);
  });
  float largest = kWeightTimesPeriod / kLongestPeriod;
  for (const Strip& strip : strips) largest = std::max(largest, strip.largest_weight);
  machine.period = static_cast<int>(std::max(1.f, kWeightTimesPeriod / largest));

  const double per_sweep = 300. * machine.num_strips + num_weights / 100.;
  Workers workers(pool, per_sweep * job.num_chains * (job.num_sweeps + 1));
  const int size = even_size(job, workers, kMostChains);
  in_blocks(job, workers, size, kernels.machine_bytes(job, machine, size),
            [&](const Block& block) { kernels.sweep_machine(job, machine, block); });
}

// `arrays` are the weights, and then the three tables of each `Tiles` in core/graph.py.
void graph(const Job& job, const Kernels& kernels, ffi::ThreadPool pool,
           const ffi::RemainingArgs& arrays) {
  const Floats weights = *arrays.get<Floats>(0);
  const int64_t num_edges = weights.element_count();
  std::vector<int32_t> placed, nodes;
  int64_t most_links = 0;
  for (size_t k = 1; k < arrays.size(); k += 3) {
    const Ints table = *arrays.get<Ints>(k);
    placed.insert(placed.end(), table.typed_data(), table.typed_data() + table.element_count());
    most_links += arrays.get<Ints>(k + 1)->element_count();
  }
  const Memory memory = allocate(most_links * sizeof(Link));
  Link* const links = reinterpret_cast<Link*>(memory.get());
  std::vector<int64_t> starts = {0};
  nodes.reserve(job.num_units), starts.reserve(job.num_units + 1);
  for (size_t k = 1, place = 0; k < arrays.size(); k += 3) {
    const Ints neighbours = *arrays.get<Ints>(k + 1);
    const int32_t* const edges = arrays.get<Ints>(k + 2)->typed_data();
    const int64_t degree = neighbours.dimensions()[2], count = neighbours.element_count();
    for (int64_t first = 0; first < count; first += degree, ++place) {
      if (placed[place] == job.num_units) continue;  // it only fills out a tile
      Link* link = links + starts.back();
      for (int64_t i = first; i < first + degree; ++i) {
        const size_t other = neighbours.typed_data()[i];
        const bool real = edges[i] < num_edges;
        const float weight = real ? weights.typed_data()[edges[i]] : 0;
        *link++ = {real ? placed[other] : static_cast<int32_t>(job.num_units), weight,
                   other < place ? weight : 0};
      }
      nodes.push_back(placed[place]), starts.push_back(link - links);
    }
  }

  const Graph graph = {nodes.data(), starts.data(), links};
  Workers workers(pool,
                  (4. * job.num_units + most_links / 8.) * job.num_chains * (job.num_sweeps + 1));
  in_blocks(job, workers, kernels.lanes, kernels.graph_bytes(job),
            [&](const Block& block) { kernels.sweep_graph(job, graph, block); });
}

// Each site's neighbours, from the pairs [blocks, 2], which are sorted.
class Ties {
 public:
  Ties(const Ints& pairs, int64_t num_units, int num_states, const float* weights)
      : ties_(pairs.element_count()), starts_(2 * (num_units / num_states) + 1) {
    const int32_t *const ends = pairs.typed_data(), count = pairs.dimensions()[0];
    std::vector<int64_t> places(starts_.size());
    for (int32_t p = 0; p < count; ++p) {
      ++places[2 * ends[2 * p] + 2], ++places[2 * ends[2 * p + 1] + 1];
    }
    std::partial_sum(places.begin(), places.end(), places.begin());
    for (size_t k = 0; k < places.size(); ++k) starts_[k] = ties_.data() + places[k];
    for (int32_t p = 0; p < count; ++p) {
      const int32_t i = ends[2 * p], j = ends[2 * p + 1];
      ties_[places[2 * i + 1]++] = {j, p}, ties_[places[2 * j]++] = {i, p};
    }
    potts = {num_units / num_states, num_states, weights, int64_t{count} * num_states * num_states,
             starts_.data()};
  }

  // Roughly, for one row.
  double cycles() const { return 2. * ties_.size() + 4. * potts.num_sites * potts.num_states; }

  Potts potts;

 private:
  std::vector<Tie> ties_;
  std::vector<const Tie*> starts_;
};

// `arrays` are the blocks, and their pairs.
void potts(const Job& job, const Kernels& kernels, ffi::ThreadPool pool,
           const ffi::RemainingArgs& arrays) {
  const Floats weights = *arrays.get<Floats>(0);
  const Ints pairs = *arrays.get<Ints>(1);
  const Ties ties(pairs, job.num_units, weights.dimensions()[1], weights.typed_data());
  Workers workers(pool, ties.cycles() * job.num_chains * (job.num_sweeps + 1));
  const int size = even_size(job, workers, kMostRows);
  in_blocks(job, workers, size, kernels.potts_bytes(ties.potts, size),
            [&](const Block& block) { kernels.sweep_potts(job, ties.potts, block); });
}

// Finds the codes of `states`, and then calls work(coded, site, pass, memory) for each site in each
// pass. A site's sums are made by one thread, so they do not depend on how many there are.
template <typename Work>
void by_sites(const Kernels& kernels, ffi::ThreadPool pool, const Ties& ties, const Floats& states,
              int num_passes, Work work) {
  constexpr int64_t kRows = 64, kSites = 4;  // in a task, so that threads seldom share a line
  const int64_t count = states.dimensions()[0], sites = ties.potts.num_sites;
  const int64_t each = kernels.blocks_bytes(ties.potts, count);
  Workers workers(pool, ties.cycles() * (count + 100));
  const Memory memory = allocate(each * workers.count);
  const std::unique_ptr<uint16_t[]> codes(new uint16_t[(sites + 1) * count]);
  const std::unique_ptr<bool[]> any_loose(new bool[sites]());
  const Coded coded = {states.typed_data(), codes.get(), any_loose.get(), count};
  workers.run(share(count, kRows), [&](int64_t task, int) {
    kernels.encode(ties.potts, coded, task * kRows, std::min(count, (task + 1) * kRows));
  });
  for (int pass = 0; pass < num_passes; ++pass) {
    workers.run(share(sites, kSites), [&](int64_t task, int worker) {
      for (int64_t site = task * kSites; site < std::min(sites, (task + 1) * kSites); ++site) {
        work(coded, site, pass, memory.get() + worker * each);
      }
    });
  }
}

template <typename Work>
ffi::Error within_memory(Work work) {
  try {
    work();
  } catch (const std::bad_alloc&) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted, "There is no memory for the kernel.");
  }
  return ffi::Error::Success();
}

ffi::Error couple(ffi::ThreadPool pool, int32_t lanes, Ints pairs, Floats weights, Floats states,
                  ffi::Result<Floats> fields) {
  return within_memory([&] {
    const Kernels& kernels = kernels_of(lanes);
    const Ties ties(pairs, states.dimensions()[1], weights.dimensions()[1], weights.typed_data());
    by_sites(kernels, pool, ties, states, 1,
             [&](const Coded& coded, int64_t site, int, char* memory) {
               kernels.couple(ties.potts, coded, site, fields->typed_data(), memory);
             });
  });
}

ffi::Error outer(ffi::ThreadPool pool, int32_t lanes, Ints pairs, Floats r, Floats states,
                 ffi::Result<Floats> blocks) {
  return within_memory([&] {
    const Kernels& kernels = kernels_of(lanes);
    const Ties ties(pairs, states.dimensions()[1], blocks->dimensions()[1], nullptr);
    by_sites(kernels, pool, ties, states, 2,
             [&](const Coded& coded, int64_t site, int pass, char* memory) {
               kernels.outer(ties.potts, coded, site, !pass, r.typed_data(), blocks->typed_data(),
                             memory);
             });
  });
}

auto product_binding() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::ThreadPool>()
      .Attr<int32_t>("lanes")
      .Arg<Ints>()
      .Arg<Floats>()
      .Arg<Floats>()
      .Ret<Floats>();
}

template <auto sweep>
ffi::Error handle(ffi::ThreadPool pool, int32_t lanes, Ints num_sweeps, Words keys, Words chains,
                  Floats states, ffi::Buffer<ffi::PRED> clamp, Floats bias, Floats base,
                  Floats betas, Floats off, ffi::RemainingArgs arrays, ffi::Result<Floats> swept,
                  ffi::Result<Floats> gaps) {
  const Job job = {states.dimensions()[0],
                   states.dimensions()[1],
                   *num_sweeps.typed_data(),
                   rows_of(keys),
                   chains.typed_data(),
                   states.typed_data(),
                   rows_of(clamp),
                   rows_of(bias),
                   rows_of(base),
                   rows_of(betas),
                   betas.dimensions()[1] > 1,
                   off.typed_data(),
                   swept->typed_data(),
                   gaps->element_count() ? gaps->typed_data() : nullptr};
  return within_memory([&] {
    if (job.num_chains) sweep(job, kernels_of(lanes), pool, arrays);
  });
}

auto binding() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::ThreadPool>()
      .Attr<int32_t>("lanes")
      .Arg<Ints>()
      .Arg<Words>()
      .Arg<Words>()
      .Arg<Floats>()
      .Arg<ffi::Buffer<ffi::PRED>>()
      .Arg<Floats>()
      .Arg<Floats>()
      .Arg<Floats>()
      .Arg<Floats>()
      .RemainingArgs()
      .Ret<Floats>()
      .Ret<Floats>();
}

}  // namespace
}  // namespace boltz

#pragma GCC visibility push(default)
XLA_FFI_DEFINE_HANDLER_SYMBOL(boltz_machine, boltz::handle<boltz::machine>, boltz::binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(boltz_graph, boltz::handle<boltz::graph>, boltz::binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(boltz_potts, boltz::handle<boltz::potts>, boltz::binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(boltz_couple, boltz::couple, boltz::product_binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(boltz_outer, boltz::outer, boltz::product_binding());
#pragma GCC visibility pop
