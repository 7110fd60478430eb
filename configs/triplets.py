"""For a raster of 10 neurons or more: the pairwise model, with its 100 most active triplets."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = ""  # give a raster with --data
    config.read.split = "contiguous"  # neighbouring bins are alike
    config.model.family = "maxent"
    config.model.triplets = 100
    return config
