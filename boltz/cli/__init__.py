"""One file for each command.

JAX takes seconds to import. So that --help and a mistyped flag are answered at once, whatever needs
it is imported inside the function that uses it.
"""
