"""For any table, images or text: short trials choose an undirected model to train."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "digits"
    config.model.family = "auto"
    config.train.minutes = 5.0
    return config
