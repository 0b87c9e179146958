"""Internal: models on disk. docs/serving.md describes the format.

Calls block unless they say otherwise. Any thread may make them, on any number of replicas.
"""
