"""A web server on the loopback address that answers each request after a delay, like a far one.

`server.py FOLDER` prints its port. It is a process of its own, so it takes no time from the Python
that is measured. The path /rounds gives the round trips in a row since it was last asked.
"""

import asyncio
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROUND_TRIP_SECONDS = 0.05


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.rounds = 0

    async def serve(self):
        server = await asyncio.start_server(self.converse, "127.0.0.1", 0, backlog=256)
        print(server.sockets[0].getsockname()[1], flush=True)
        await server.serve_forever()

    async def converse(self, reader, writer):
        try:
            while True:
                method, path, *_ = (await reader.readuntil(b"\r\n\r\n")).decode().split()
                status, body = await self.answer(path)
                writer.write(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n\r\n".encode())
                if method != "HEAD":
                    writer.write(body)
                await writer.drain()
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def answer(self, path):
        if path == "/rounds":
            rounds, self.rounds = self.rounds, 0
            return "200 OK", str(rounds).encode()
        # A request may have waited for any reply that went out before it came.
        round_ = self.rounds + 1
        await asyncio.sleep(ROUND_TRIP_SECONDS)
        self.rounds = max(self.rounds, round_)
        file = self.folder / path.lstrip("/")
        if ".." in path or not file.is_file():
            return "404 Not Found", b""
        return "200 OK", file.read_bytes()


@contextmanager
def serving(folder):
    """Start a server for a folder, and yield its URL."""
    command = [sys.executable, __file__, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


if __name__ == "__main__":
    asyncio.run(Server(Path(sys.argv[1])).serve())
