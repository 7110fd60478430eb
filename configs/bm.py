"""A fully connected Boltzmann machine, for any table. The data sets its size."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "digits"
    config.model.family = "bm"
    return config
