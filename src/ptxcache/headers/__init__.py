"""Which headers a build read: recording that, and checking later that it still holds."""
