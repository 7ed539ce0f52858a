"""Scripts that run inside practice sandboxes. They import nothing from the rest of the project."""
