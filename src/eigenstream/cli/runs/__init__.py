"""The work of the commands, apart from their thin files so that --help need not import it."""
