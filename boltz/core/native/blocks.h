// A Potts model at its true cost: the field on a site is one row of each of its blocks.
//
// The blocks of a few neighbours are copied into a table that stays in cache, and each chain or row
// of data then adds the entries that its states pick out. The statistics run that backwards.

constexpr int kWidth = kLanes == 16 ? 32 : 24;  // states at a time, and so all of a protein's
constexpr int kParts = kWidth / kLanes;
constexpr int kTile = 8;  // neighbours at a time

struct Slab {
  Floats part[kParts];

  BOLTZ_INLINE void add(const Slab& other, float scale = 1) {
#pragma GCC unroll 6
    for (int v = 0; v < kParts; ++v) part[v] += scale * other.part[v];
  }
  BOLTZ_INLINE float* numbers() { return reinterpret_cast<float*>(part); }
  BOLTZ_INLINE const float* numbers() const { return reinterpret_cast<const float*>(part); }
};

// For one state of each neighbour. Two more follow the states', for the codes that are none.
typedef Slab Entry[kTile];

// Some of one site's states.
struct Span {
  int64_t site;
  int first, count;
};

BOLTZ_INLINE Span span_of(const Potts& potts, int64_t site, int first) {
  const int left = potts.num_states - first;
  return {site, first, left < kWidth ? left : kWidth};
}

BOLTZ_INLINE int64_t unit_of(const Potts& potts, const Span& span) {
  return span.site * potts.num_states + span.first;
}

BOLTZ_INLINE int64_t place_of(const Potts& potts, const Tie& tie) {
  return int64_t{tie.block} * potts.num_states * potts.num_states;
}

// Copies up to kWidth numbers, with no call of memcpy for a length that only the run knows.
BOLTZ_INLINE void copy(const float* from, float* to, int count) {
  typedef float Four __attribute__((vector_size(16)));
  for (int i = 0; i < count % 4; ++i) to[i] = from[i];
  for (int i = count % 4; i < count; i += 4) __builtin_memcpy(to + i, from + i, sizeof(Four));
}

// to[j][i] = from[i][j]. The last squares overlap those before them.
static void turn(const float* from, int64_t from_stride, float* to, int64_t to_stride, int rows,
                 int columns) {
  if (rows < 4 || columns < 4) {
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) to[j * to_stride + i] = from[i * from_stride + j];
    }
    return;
  }
  for (int down = 0; down < rows; down += 4) {
    for (int across = 0; across < columns; across += 4) {
      const int i = down + 4 < rows ? down : rows - 4;
      const int j = across + 4 < columns ? across : columns - 4;
      transpose(from + i * from_stride + j, from_stride, to + j * to_stride + i, to_stride);
    }
  }
}

static void fill_table(const Potts& potts, const Span& span, const Tie& tie, Entry* table, int k) {
  const int q = potts.num_states;
  const float* const block = potts.weights + place_of(potts, tie);
  if (tie.site > span.site) {
    turn(block + span.first * q, q, table[0][k].numbers(), kTile * kWidth, span.count, q);
  } else if (place_of(potts, tie) + int64_t{q} * q + kWidth <= potts.num_weights) {
    // The lanes beyond the span get whatever follows it, and are never used.
    for (int b = 0; b < q; ++b) {
      __builtin_memcpy(&table[b][k], block + b * q + span.first, sizeof(Slab));
    }
  } else {
    for (int b = 0; b < q; ++b) copy(block + b * q + span.first, table[b][k].numbers(), span.count);
  }
}

// Calls visit(row, entry of the table, amount) for each unit of the `ties` that is not zero.
template <typename Visit>
BOLTZ_INLINE void each_loose(const Potts& potts, const Coded& coded, const Tie* ties, int count,
                             Entry* table, Visit visit) {
  const int q = potts.num_states;
  for (int k = 0; k < count; ++k) {
    const uint16_t* const codes = coded.codes + ties[k].site * coded.count;
    for (int64_t n = 0; coded.any_loose[ties[k].site] && n < coded.count; ++n) {
      const float* const x = coded.states + (n * potts.num_sites + ties[k].site) * q;
      for (int b = 0; codes[n] > q && b < q; ++b) {
        if (x[b] != 0) visit(n, table[b][k], x[b]);
      }
    }
  }
}

struct Neighbours {
  const uint16_t* codes[kTile];

  // The site after the last is empty in every row, and fills out a tile.
  Neighbours(const Potts& potts, const Coded& coded, const Tie* ties, int count) {
    for (int k = 0; k < kTile; ++k) {
      codes[k] = coded.codes + (k < count ? ties[k].site : potts.num_sites) * coded.count;
    }
  }
};

// Adds the field from the neighbours [tie, end) to each row's.
static void add_fields(const Potts& potts, const Coded& coded, const Span& span, const Tie* tie,
                       const Tie* end, Entry* table, Slab* fields) {
  for (; tie < end; tie += kTile) {
    const int count = end - tie < kTile ? end - tie : kTile;
    for (int k = 0; k < count; ++k) fill_table(potts, span, tie[k], table, k);
    const Neighbours near(potts, coded, tie, count);
    // The next blocks lie far apart, so the processor cannot foresee them.
    const int lines = (potts.num_states * potts.num_states + 15) / 16;
    const Tie* ahead = tie + count;
    for (int64_t n = 0, line = 0, rows = coded.count; n < rows; ++n) {
      if (ahead < end && ahead < tie + 2 * kTile) {
        prefetch<2, 2>(potts.weights + place_of(potts, *ahead), line);
        if ((line += 2) > lines) line = 0, ++ahead;
      }
      Slab sum = table[near.codes[0][n]][0];
#pragma GCC unroll 8
      for (int k = 1; k < kTile; ++k) sum.add(table[near.codes[k][n]][k]);
      fields[n].add(sum);
    }
    each_loose(potts, coded, tie, count, table,
               [&](int64_t n, const Slab& entry, float amount) { fields[n].add(entry, amount); });
  }
}

static int64_t blocks_bytes(const Potts& potts, int64_t num_rows) {
  return (potts.num_states + 2) * sizeof(Entry) + num_rows * sizeof(Slab);
}

// Lays out the table and a slab for each row, with the table cleared.
BOLTZ_INLINE Slab* cleared(const Potts& potts, char* memory, Entry*& table) {
  __builtin_memset(memory, 0, blocks_bytes(potts, 0));
  table = reinterpret_cast<Entry*>(memory);
  return reinterpret_cast<Slab*>(memory + blocks_bytes(potts, 0));
}

// Finds the codes of the rows [first, end), from their units that are not zero.
static void encode(const Potts& potts, const Coded& coded, int64_t first, int64_t end) {
  const uint32_t q = potts.num_states, size = potts.num_sites * q;
  for (int64_t site = 0; site <= potts.num_sites; ++site) {
    for (int64_t n = first; n < end; ++n) coded.codes[site * coded.count + n] = q;
  }
  for (int64_t n = first; n < end; ++n) {
    const float* const x = coded.states + n * size;
    for (uint32_t start = 0; start < size; start += kStrip) {
      uint64_t lit = 0;
      if (start + kStrip <= size) {
#pragma GCC unroll 16
        for (int i = 0; i < kStrip; i += kLanes) {
          lit |= where_above(load(x + start + i) != 0 ? splat(1) : Floats{}, Floats{}) << i;
        }
      } else {
        for (uint32_t i = start; i < size; ++i) lit |= uint64_t{x[i] != 0} << (i - start);
      }
      for (; lit; lit &= lit - 1) {
        const uint32_t unit = start + lowest(lit), site = unit / q;
        uint16_t& code = coded.codes[site * coded.count + n];
        code = code == q && x[unit] == 1 ? unit % q : q + 1;
        if (code > q) __atomic_store_n(coded.any_loose + site, true, __ATOMIC_RELAXED);
      }
    }
  }
}

// One site's entries of Wx.
static void couple(const Potts& potts, const Coded& coded, int64_t site, float* out, char* memory) {
  Entry* table;
  Slab* const fields = cleared(potts, memory, table);
  const int64_t size = potts.num_sites * potts.num_states;
  for (int first = 0; first < potts.num_states; first += kWidth) {
    const Span span = span_of(potts, site, first);
    __builtin_memset(fields, 0, coded.count * sizeof(Slab));
    add_fields(potts, coded, span, potts.ties[2 * site], potts.ties[2 * site + 2], table, fields);
    for (int64_t n = 0; n < coded.count; ++n) {
      copy(fields[n].numbers(), out + n * size + unit_of(potts, span), span.count);
    }
  }
}

// Σ r x over the rows, for this site's r and the x of its `later` neighbours, or of its earlier
// ones. The first sets their blocks, and the second adds to them.
static void outer(const Potts& potts, const Coded& coded, int64_t site, bool later, const float* r,
                  float* out, char* memory) {
  const int q = potts.num_states;
  Entry* table;
  Slab* const own = cleared(potts, memory, table);
  const Tie* const begin = potts.ties[2 * site + later];
  const Tie* const end = potts.ties[2 * site + later + 1];
  for (int first = 0; first < q && begin < end; first += kWidth) {
    const Span span = span_of(potts, site, first);
    for (int64_t n = 0; n < coded.count; ++n) {
      prefetch<2, 1>(r, ((n + 8) * potts.num_sites * q + unit_of(potts, span)) / 16);
      own[n] = {};
      copy(r + n * potts.num_sites * q + unit_of(potts, span), own[n].numbers(), span.count);
    }
    for (const Tie* tie = begin; tie < end; tie += kTile) {
      const int count = end - tie < kTile ? end - tie : kTile;
      const Neighbours near(potts, coded, tie, count);
      __builtin_memset(table, 0, blocks_bytes(potts, 0));
      for (int k = 0; k < count; ++k) {
        for (int line = 0; line * 16 < q * q; ++line) {
          prefetch<1, 2>(out + place_of(potts, tie[k]), line);
        }
      }
      for (int64_t n = 0, rows = coded.count; n < rows; ++n) {
        const Slab each = own[n];
#pragma GCC unroll 8
        for (int k = 0; k < kTile; ++k) table[near.codes[k][n]][k].add(each);
      }
      each_loose(potts, coded, tie, count, table,
                 [&](int64_t n, Slab& entry, float amount) { entry.add(own[n], amount); });
      for (int k = 0; k < count; ++k) {
        float* const block = out + place_of(potts, tie[k]);
        if (later) turn(table[0][k].numbers(), kTile * kWidth, block + first * q, q, q, span.count);
        for (int b = 0; !later && b < q; ++b) {
          float* __restrict const to = block + b * q + first;
          const float* __restrict const from = table[b][k].numbers();
          for (int a = 0; a < span.count; ++a) to[a] += from[a];
        }
      }
    }
  }
}
