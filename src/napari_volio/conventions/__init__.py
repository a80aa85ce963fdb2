"""Attributes to placement, levels and channels, and back. One module a convention."""
