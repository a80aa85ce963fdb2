"""Servers that tests start on the loopback address."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
from moto.server import ThreadedMotoServer


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.headers.append(self.headers)
        fault = self.server.faults.get(self.path, self.server.faults.get("*"))
        status = fault.pop(0) if isinstance(fault, list) and fault else fault
        if status == "silence":
            self.server.closing.wait(5)
        elif status == "first bytes":  # whichever range was asked for
            self.send_response(206)
            self.send_header("Content-Range", "bytes 0-99/10000")
            self.end_headers()
            self.wfile.write(bytes(100))
        elif status in ("ranges, total known", "ranges, total unknown"):
            self.send_range(with_total=status == "ranges, total known")
        elif status:
            self.send_error(status)
        else:
            super().do_GET()

    def send_range(self, with_total):
        content = Path(self.translate_path(self.path)).read_bytes()
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        if first:
            start, stop = int(first), int(last) + 1
        else:
            start, stop = len(content) - int(last), len(content)
        self.send_response(206)
        total = len(content) if with_total else "*"
        self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{total}")
        self.end_headers()
        self.wfile.write(content[start:stop])

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        super().do_GET()

    def send_error(self, code, *details):
        super().send_error(self.server.not_found if code == 404 else code, *details)

    def log_message(self, *_):
        pass


@contextmanager
def web_server(folder):
    """`faults` maps a path, or "*", to a status, a list of them, or a word that `Handler` knows."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as httpd:
        httpd.requests, httpd.headers, httpd.faults, httpd.not_found = [], [], {}, 404
        httpd.closing = threading.Event()
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.closing.set()
        httpd.shutdown()


@contextmanager
def bucket_server(folder, access="public-read"):
    """Yields the endpoint of an S3 whose bucket `lab` holds what `folder` does."""
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    try:
        endpoint = f"http://127.0.0.1:{moto.get_host_and_port()[1]}"
        dummy = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **dummy)
        client.create_bucket(Bucket="lab", ACL=access)
        for file in filter(lambda path: path.is_file(), folder.rglob("*")):
            key = file.relative_to(folder).as_posix()
            client.put_object(Bucket="lab", Key=key, Body=file.read_bytes(), ACL=access)
        yield endpoint
        for stored in client.list_objects_v2(Bucket="lab")["Contents"]:  # moto keeps them
            client.delete_object(Bucket="lab", Key=stored["Key"])
        client.delete_bucket(Bucket="lab")
    finally:
        moto.stop()
