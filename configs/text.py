"""For text with one string on each line, such as names or prose: as auto, which fits GRUs."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = ""
    config.read.format = "lines"
    config.model.family = "auto"
    return config
