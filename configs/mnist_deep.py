"""The deep energy model of binarised MNIST (Grathwohl et al. 2021; Zhang, Liu and Liu 2022).

It is sized for one GPU, or about a day of two CPU cores, and has only been rehearsed, with
--config.model.layers=8,8 --config.train.steps=200 --config.buffer=400 --config.moves=4.
"""

import optax
from ml_collections import ConfigDict

import boltz


def get_config() -> ConfigDict:
    config = boltz.default_config()
    config.data = "binarized_mnist"
    config.model.family = "resnet"
    config.model.layers = (64,) * 8
    config.buffer, config.moves, config.rate = 10_000, 40, 1e-4
    config.train.steps = 50_000
    config.train.batch_size = config.train.num_chains = 100
    config.train.weight_decay = 0.0
    config.train.averaging = 0.02  # the last thousand steps, as a decay of 0.999 keeps
    config.train.validations = 5
    config.optimizer = optax.adam(
        optax.linear_schedule(0, config.rate, config.train.steps // 5 + 1)
    )
    moves = boltz.Langevin(num_moves=config.moves, step_size=0.15, warm_up=0)
    config.dream = boltz.Replay(moves, size=config.buffer, restart=0)
    return config
