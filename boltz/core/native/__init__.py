"""The C++ for CPUs: the sweeps, and the products of a Potts model. Installing builds it."""
