"""For Ising models: a lattice of the data's shape, or the graph in model.edges."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "digits"
    config.model.family = "graph"
    return config
