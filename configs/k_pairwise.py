"""The K-pairwise model of a raster, which also has its distribution of active neurons per bin."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = ""  # give a raster with --data
    config.read.split = "contiguous"  # neighbouring bins are alike
    config.model.family = "maxent"
    config.model.synchrony = True
    return config
