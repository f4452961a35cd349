"""The client of the services, without argument parsing or printing."""
