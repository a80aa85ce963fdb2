"""Bounds on input, so that a damaged or hostile file cannot take all memory or time.

Input beyond them is refused with a `LimitError`. docs/limits.md lists them for users.
"""

MIB = 2**20
GIB = 2**30

# The size of one metadata file, XML document or list of regions. Each is parsed in memory.
METADATA_BYTES = 64 * MIB

# The size of a reference file, which needs more room because it has an entry for every chunk.
REFERENCE_BYTES = 512 * MIB

# The size of a pickled table of poses or signatures, which is loaded whole.
TABLE_BYTES = 4 * GIB

# The size of one decoded chunk, and of a chunk or shard that we write.
CHUNK_BYTES = 2 * GIB

# The number of axes of an array.
AXES = 16

# The number of voxels along one axis.
AXIS_LENGTH = 2**40

# How many groups may lie within each other, and how many HDF5 links may lead to each other.
NESTING = 32

# How deeply JSON or XML may be nested. A document with hundreds of levels may parse, but would then
# exhaust Python's stack when it is printed, copied or pickled. It counts as malformed.
DOCUMENT_NESTING = 100

# The number of groups and arrays that one search for volumes may visit.
NODES = 100_000

# The number of blocks in a KLB file, whose header has an offset for each.
KLB_BLOCKS = 2**27

# The stored voxels that one read of a layer's computed level may need, once they are decoded.
COMPUTED_READ_BYTES = 32 * GIB

# The size of a region that is checked out for editing, which is held in memory.
CHECKOUT_BYTES = 1 * GIB
