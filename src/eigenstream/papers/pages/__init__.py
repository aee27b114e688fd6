"""The HTML page that sets our results beside the papers'."""
