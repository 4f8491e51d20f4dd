"""The microkernel. It does not know what a message is, and imports none of the rooms beside it.

Plugins:      hooks, plugins, loading
Settings:     settings, layers, sections, fallbacks, sources
Routes:       routes, route_settings, endpoints, params, facts
Generations:  generation, live, status
Keys:         credentials, keys, own
A call:       operations, options, middleware, chain, call, relay, tries, bills, failures
The state:    runtime, host, loops, forks
For all:      errors, results
"""
