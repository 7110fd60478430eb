"""For a raster of neurons: the pairwise model, with the distribution of how many are active."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = ""  # give a raster with --data
    config.read.split = "contiguous"  # neighbouring bins are alike
    config.model.family = "maxent"
    config.model.synchrony = True
    return config
