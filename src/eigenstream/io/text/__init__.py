"""Text as loggers write it: delimited tables and JSON records."""
