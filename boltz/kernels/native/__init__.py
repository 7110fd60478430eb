"""The sweeps in C++, for CPUs. They are built when boltz is installed, if there is a compiler."""
