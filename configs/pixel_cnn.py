"""A PixelCNN, made of causal convolutions: a directed model for images."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "digits"
    config.model.family = "pixel_cnn"
    return config
