"""Messages as the vendors write them. Each protocol has one module that reads its dicts."""
