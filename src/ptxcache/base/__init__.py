"""Settings, logging, files, text, keys and threads: what every other package uses."""
