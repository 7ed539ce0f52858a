"""The two entry points, the supervisor and its worker."""
