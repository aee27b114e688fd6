"""A reader for each format. It shows its head to `guess`, and follows the `Schema`."""
