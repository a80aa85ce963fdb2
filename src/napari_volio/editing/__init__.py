"""Changing labels in their source: check-out, write-back and its journal."""
