"""One package for each kind of data. Each is a plugin: the registry loads it, and nothing imports it."""
