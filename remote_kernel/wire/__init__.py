"""What the client and the runner must agree on.

All but `alphabets`, `envelope` and `messages` travels with the runner, and so needs only Python 3.8's standard
library.
"""
