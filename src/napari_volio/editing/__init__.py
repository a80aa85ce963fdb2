"""Changing labels in their source, in a way that can be undone.

Start with `write_back`, which has the functions that users call. `changes` finds the chunks that an
edit changes, and restores them. `journal` keeps those chunks on the disk, in the format of
`entries`, and `interruptions` keeps readers away from half a write-back.

Plain writes such as `array[roi] = values` keep no journal, and belong in `arrays` and `datasets`.
Writing a region to a new place belongs in `export`.
"""
