"""The microkernel: hooks, plugins, settings, routes, keys, generations and the chain.

It does not know what a message is, and imports nothing from the rooms beside it.
"""
