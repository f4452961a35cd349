"""The command line. It only asks and formats: the services decide."""
