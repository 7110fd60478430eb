// Every kernel. It is included once for each instruction set, in a namespace of that name, after
// the definitions of kLanes, Floats, `where_above` and `largest`.

#include "vectors.h"
#include "random.h"
#include "panels.h"
#include "chains.h"
#include "draws.h"
#include "tables.h"
#include "machine.h"
#include "graph.h"
#include "blocks.h"
#include "potts.h"

const Kernels kernels = {kLanes,      pack,        machine_bytes, sweep_machine,
                         graph_bytes, sweep_graph, potts_bytes,   sweep_potts,
                         blocks_bytes, encode,     couple,        outer};
