"""Where and how candidates are scored: batches, threads, clusters and checkpoints."""
