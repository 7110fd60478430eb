"""Samplers, as pure steps: `init(key, model, num_chains)` and `step(key, model, state)`.

A step follows the sharding of its states. Within a `shard_map` each device counts its chains from
zero, and so needs a key of its own.
"""
