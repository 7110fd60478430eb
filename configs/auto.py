"""For any table: short trials choose an undirected model, and the time that is left trains it."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "digits"
    config.model.family = "auto"
    config.train.minutes = 5.0
    return config
