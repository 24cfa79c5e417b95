"""Load data as a `Task`: samples with a domain (their input space) and a target (their values, loss and metric)."""
