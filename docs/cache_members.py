"""A griffe extension that lets the API reference list the members of `napari_volio.cache`.

`cache` is an instance, and mkdocstrings lists members only for classes. While the manual is built,
the name therefore points to the instance's class.
"""

import griffe


class CacheMembers(griffe.Extension):
    def on_package(self, *, pkg, **_):
        if pkg.name == "napari_volio":
            constructor_call = pkg["cache"].value
            pkg.set_member("cache", griffe.Alias("cache", constructor_call.canonical_path))
