// The two calls that XLA makes, through jax.ffi. calls.py gives them their arguments.
#include <algorithm>
#include <cstdint>
#include <new>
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

// `arrays` are the three of a `Plan` in plan.py, and then the weights.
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
  const int64_t rounds = share(job.num_chains, kMostChains * workers.count);
  const int size = static_cast<int>(share(job.num_chains, rounds * workers.count));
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
  try {
    if (job.num_chains) sweep(job, kernels_of(lanes), pool, arrays);
  } catch (const std::bad_alloc&) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted, "There is no memory for the sweep.");
  }
  return ffi::Error::Success();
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
#pragma GCC visibility pop
