"""Servers that tests start on the loopback address."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import boto3
from moto.server import ThreadedMotoServer


class Rounds:
    """Holds requests until no more arrive, and then lets them all go: that is one round trip."""

    QUIET_SECONDS = 0.3

    def __init__(self):
        self.released = []  # the paths of each round
        self._held = []
        self._changed = threading.Condition()

    def __len__(self):
        return len(self.released)

    def hold(self, path):
        with self._changed:
            held = self._held
            held.append(path)
            place = len(held)
            if self._changed.wait_for(lambda: self._held is not held, self.QUIET_SECONDS):
                return
            if len(held) == place:  # none came after this one
                self.released.append(held)
                self._held = []
                self._changed.notify_all()
            else:
                self._changed.wait_for(lambda: self._held is not held)


class Server(ThreadingHTTPServer):
    request_queue_size = 128  # with the usual 5, a burst of connections has to wait for a second
    rounds = None
    lists = False  # whether it answers S3's request for a listing

    def count_rounds(self):
        self.rounds = Rounds()
        return self.rounds


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        with self.server.recording:
            self.server.requests.append(self.path)
            self.server.headers.append(self.headers)
        if self.server.rounds is not None:
            self.server.rounds.hold(self.path)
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
        elif self.server.lists and "list-type=2" in self.path:
            self.send_listing()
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

    def send_listing(self):
        """Answer as a bucket does. The served folder's own folders are the buckets."""
        prefix = parse_qs(urlsplit(self.path).query).get("prefix", [""])[0]
        folder = Path(self.translate_path(self.path), prefix)
        entries = "".join(
            f"<CommonPrefixes><Prefix>{prefix}{child.name}/</Prefix></CommonPrefixes>"
            for child in folder.glob("*")
            if child.is_dir()
        )
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"<ListBucketResult>{entries}</ListBucketResult>".encode())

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
    with Server(("127.0.0.1", 0), partial(Handler, directory=folder)) as httpd:
        httpd.requests, httpd.headers, httpd.faults, httpd.not_found = [], [], {}, 404
        httpd.closing, httpd.recording = threading.Event(), threading.Lock()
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
