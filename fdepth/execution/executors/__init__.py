"""Executors run jobs in this process, in local processes, or on Dask."""
