"""One module for each tool whose metadata we understand.

A dialect only restates what a file says. It does not check lists of numbers, convert units or
weigh one tool against another: the folder above does that. A module has up to three functions:

- `read(node)` gives the `Statement` that says where one array lies.
- `contents(node)` gives the `Contents` that say which arrays make up which volumes.
- `write(...)` gives the attributes of an export, if we write that dialect.

To add your lab's convention, copy `ilastik.py`, which only places an array, or `cosem.py`, which
also lists the levels of a pyramid. Then add a row to `CONVENTIONS` in `registry.py`.

`read` and `contents` are asked about every node of every file, so they must return None for what is
not theirs. Whatever they look into, they check first, with the helpers of `storage.documents` and
`conventions.attributes`. A `MetadataError` from `read` becomes a warning, and the array opens
without that statement. One from `contents` keeps the node from opening.
"""
