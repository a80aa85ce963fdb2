"""TIFF: its series, its pages, and noticing damage. tifffile parses the directories."""
