"""The thin layer over numba that lets kernels be written as ordinary classes and functions."""
