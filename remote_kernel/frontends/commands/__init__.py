"""`%%sandbox` and `%sandbox` lines, and notebooks that hold them, for every front end."""
