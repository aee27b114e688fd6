"""What `track`, `monitor`, `check` and `accept` do with the samples of a run."""
