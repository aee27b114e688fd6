"""What a run keeps on disk: the model, its place in the stream, and the tables beside it."""
