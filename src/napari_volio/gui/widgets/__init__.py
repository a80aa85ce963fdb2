"""The dock widgets, and the controls that they share.

The four widgets are in `browser`, `export`, `edit` and `pose`. Start reading at `pose`, which is
the smallest. `jobs` and `loading` keep long work off the GUI thread. A widget only gathers what
the user has chosen and shows the result: what needs no Qt belongs in `gui.layers` or below.
"""
