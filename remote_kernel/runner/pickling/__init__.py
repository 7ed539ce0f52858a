"""Values as bytes, and back. `reducers` chooses how each kind of object is saved."""
