"""Pictures of faces, for `inspect` and `explain`. They are personal data, so only their owner can read them."""
