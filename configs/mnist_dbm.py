"""A deep Boltzmann machine on binarised MNIST in ten minutes, with no pretraining."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "binarized_mnist"
    config.model.family = "dbm"
    config.model.layers = (500, 100)
    config.train.minutes = 9.5  # start-up and the picture take the rest
    config.train.day = "mean_field"
    config.train.day_sweeps = 5
    config.train.dream_sweeps = 5
    config.train.learning_rate = 0.01
    config.train.weight_decay = 1e-4
    config.train.validations = 9
    return config
