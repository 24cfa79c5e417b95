"""Options, run configs and dataset descriptions."""
