"""A wide RBM on binarised MNIST in 40 minutes, which receptive fields keep from overfitting."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "binarized_mnist"
    config.model.family = "rbm"
    config.model.num_hidden = 1200
    config.train.minutes = 40.0
    config.train.dream_sweeps = 5
    config.train.learning_rate = 0.015
    config.train.weight_decay = 0.016
    config.train.receptive_field = 14
    config.train.validations = 8  # the likelihood rises to the end, so few are needed
    config.train.keep = "last"
    return config
