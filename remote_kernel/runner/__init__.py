"""The code that runs inside the sandbox.

It needs only Python 3.8's standard library and imports nothing from the rest of the project.
It is compiled on every paid call, so modules import one another, and anything slow, on first use.
`typing` is for annotations only: the bundler strips them.
"""
