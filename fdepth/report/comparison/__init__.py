"""The comparison of methods over sources and seeds: its statistics, tables, sentences and figures."""
