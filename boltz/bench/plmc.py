"""plmc (Hopf et al. 2017), the usual program for a Potts model's pseudolikelihood, as a peer."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np

from boltz.models.potts import Potts

_PARAMETERS = "plmc.params"
_HEADER = 40  # bytes, which begin with the numbers of sites and states. The letters follow.


def command(alignment: Path, folder: Path, *flags: str) -> list[str]:
    """It reads no compressed file, so this writes a plain one in `folder`."""
    (plain := folder / "plmc.fasta").write_bytes(gzip.decompress(alignment.read_bytes()))
    return ["plmc", "-o", str(folder / _PARAMETERS), *flags, str(plain)]


def model(folder: Path, schema: Any) -> Potts:
    """What that command wrote. The file ends with the biases, the pairs' frequencies and their
    couplings, in float32. A letter that it left out, such as the gap, gets zeros."""
    content = (folder / _PARAMETERS).read_bytes()
    sites, states = np.frombuffer(content, np.int32, 2).tolist()
    codes = [schema.alphabet.index(x) for x in content[_HEADER : _HEADER + states].decode()]
    pairs, width = sites * (sites - 1) // 2, len(schema.alphabet)
    tail = np.frombuffer(content[-4 * states * (sites + 2 * pairs * states) :], np.float32)
    weights, bias = np.zeros((pairs, width, width), np.float32), np.zeros((sites, width))
    bias[:, codes] = tail[: sites * states].reshape(sites, states)
    couplings = tail[-pairs * states**2 :].reshape(pairs, states, states)
    weights[np.ix_(range(pairs), codes, codes)] = couplings
    found: Any = Potts.from_arrays(weights=weights, bias=bias)
    found.schema = schema
    return found
