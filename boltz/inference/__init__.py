"""Questions put to a model. The only code that chooses a method, escalates or warns.

The questions are in `sampling`, `likelihood`, `completion`, `mixing` and `validation`. Each is
answered exactly where that is cheap: by `exact`, which enumerates, by `directed`, or for a product
of experts by `rejection`. Otherwise it takes chains, within the budget that `effort` sets.

Annealing and tempering both move along a `Path`, which gives a goodness for each β from 0 to 1.
`kernels.paths` sweeps at one β and gives the log-weight increment to another. Annealing sums those
increments, and tempering swaps by them, so neither knows which kind of path it is on.

`annealing.follow` is the one annealer: annealed importance sampling (AIS), forward or in reverse.
`adaptive.anneal` decides how much of it an estimate needs, along the routes that it is given. Those
to log Z start from bases that `overdispersed` fits to the modes that it finds. The one for hidden
units and unknown entries is in `marginal`. For samples, `equilibrium` puts plain `chains` on trial,
and turns to `tempered` ones if they do not mix. A `mover` runs a sampler that the user chose.
"""
