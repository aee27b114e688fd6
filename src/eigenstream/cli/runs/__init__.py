"""What `track` and `monitor` do: read a stream, learn it, keep a checkpoint, and sum up."""
