"""For a raster of neurons: the model of most entropy that has its rates."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = ""  # give a raster with --data
    config.read.split = "contiguous"  # neighbouring bins are alike
    config.model.family = "maxent"
    config.model.pairs = False
    return config
