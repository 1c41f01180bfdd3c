"""A simulator that runs a GPU target's final IR on the CPU, and checks it."""
