"""The built-in generator of heads and bodies: procedural, so it needs no data."""
