"""A product of directed models, for a high likelihood on any discrete table, images or text."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "digits"
    config.model.family = "experts"
    return config
