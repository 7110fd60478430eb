"""The benchmarks. `boltz bench` runs three kinds:

    sweeps      `workloads` joins a model from `cases` with its contenders: boltz, the `baselines`,
                and the `peers`, which are other libraries. `agreement` checks their samples, and
                `timing` times them. `training` adds a training step, and `scaling` other sizes
    `mixing`    effective samples a second
    `fits`      whole commands, beside `plmc`

The rest is for accelerators. `survey` times each of the `families` against the device's `limits`,
and `launches` counts a program's serial kernels, for which it needs no device.
"""
