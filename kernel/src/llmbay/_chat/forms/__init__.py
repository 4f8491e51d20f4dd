"""The vendors' forms. Each protocol has a module that reads its messages, and one for answers."""
