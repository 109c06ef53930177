"""Records to runs: values, steps, names and times. Pure functions, no I/O."""
