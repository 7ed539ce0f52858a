"""The code that runs inside the sandbox. It needs only Python 3.8's standard library, and `wire`.

It is compiled on every paid call, so whatever a short cell does not need is imported on first use.
`typing` and `wire.messages` are for annotations only: the minifier strips them.
"""
