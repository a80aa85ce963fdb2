"""Regions to export: what they cut out of a volume, and how users type and store them."""
