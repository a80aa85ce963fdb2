"""The places where the keys of a Zarr or N5 container can live.

A store gives the bytes of a key, and knows nothing of what they mean. That belongs in `formats`.
Start with `base`, which says what a store must do, and `folder`, which is the simplest. The others
read a zip file (`archive`), a web server (`http`), a bucket (`remote`) and a reference file
(`references`). `connections` and `early_requests` serve `http`.
"""
