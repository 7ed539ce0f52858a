"""One file a provider: what it can do as data, and the translations to and from its API."""
