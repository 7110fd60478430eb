"""A product of four deep PixelCNNs on binarised MNIST, sized for one GPU."""

from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "binarized_mnist"
    config.model.family = "experts"
    config.model.num_experts = 4
    config.model.layers = (64,) * 8
    config.train.minutes = 2.8
    config.train.batch_size = 64
    config.train.learning_rate = 0.003
    config.train.decoupled_decay = 0.1
    config.train.validations = 1
    return config
