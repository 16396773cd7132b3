"""Train, run and judge a coarse solver with a learned correction, from a problem file."""
