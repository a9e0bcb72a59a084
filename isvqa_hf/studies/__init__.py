"""Studies: variants of a run, each over several seeds, compared in one table."""
