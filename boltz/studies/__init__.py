"""The experiments that test the project's claims, written on the public API alone.

Each is one module, with the same parts:

    FULL, QUICK               its design: the sizes and the settings
    FIRST_SEED                a changed design takes new seeds, and pilots those under 100
    load(quick)               its data
    trial(design, data, seed) the numbers of one seed
    judge(trials)             the verdict, by one measure and one rule
    draw(trials)              the figure

`trials` holds the numbers of all the seeds, each as an array whose first axis is the seed.
"""

CLAIMS = {
    "sampling": "At equal log-likelihood, undirected models give better samples than directed "
    "ones.",
    "dreams": "A Boltzmann machine forgets its dreams, and stops learning when dreams match days.",
    "scaling": "Simple models run out of steam: they gain ever less from a tenfold of data, and "
    "less than powerful ones do.",
    "validation": "Validation error is not convex in time: it falls, rises, then inflects and "
    "levels off, because it is bounded.",
    "mixing": "Dreams that are nearer to equilibrium are worth their time.",
}
NUM_SEEDS = 5
