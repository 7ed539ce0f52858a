"""The only code that does HTTP or sees the key. Money is integer millionths of a USDC."""
