"""Internal: written by proto/generate.py."""
