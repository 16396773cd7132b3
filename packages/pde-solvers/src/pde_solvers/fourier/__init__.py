"""Fourier modes in space and exponential time differencing in time, for periodic problems."""
