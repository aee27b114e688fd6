"""A reader for each format. It shows its head, follows a `Schema`, and guesses no role."""
