"""Statistics over stored runs: comparison groups, intervals and verdicts."""
