"""Values as outputs."""
