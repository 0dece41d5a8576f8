"""As much of Google Cloud Storage's JSON API as pyarrow uses, on loopback and in memory."""

import http.server
import json
import subprocess
import sys
import urllib.request
from urllib.parse import parse_qsl, unquote, urlsplit


class Gcs:
    """One bucket, called `bucket`. It has a process of its own, as pyarrow reads with the GIL."""

    def __init__(self, stack):
        server = subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE)
        stack.enter_context(server)
        stack.callback(server.kill)
        self.port = int(server.stdout.readline())

    def uri(self, name):
        return f"gs://anonymous@bucket/{name}?endpoint_override=127.0.0.1:{self.port}&scheme=http"

    def break_down(self, requests):
        """From now on "all" requests, "listings" or "none" are answered with 503."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(f"http://127.0.0.1:{self.port}/?failing={requests}").close()


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.uploads, self.failing = {}, {}, "none"

    def metadata(self, name):
        size = str(len(self.objects[name]))
        return {"bucket": "bucket", "name": name, "size": size, "generation": "1"}

    def listing(self, prefix, delimiter):
        """As on GCS, a folder is only a prefix: it is never among the items."""
        below = [name.removeprefix(prefix) for name in [*self.objects] if name.startswith(prefix)]
        deeper = {name for name in below if delimiter and delimiter in name}
        return {
            "items": [self.metadata(prefix + name) for name in sorted({*below} - deeper)],
            "prefixes": sorted({f"{prefix}{name.partition('/')[0]}/" for name in deeper}),
        }


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, content=b"", **headers):
        if isinstance(content, dict):
            content = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def serve(self):
        gcs, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name = unquote(url.path.partition("/o/")[2])
        if "failing" in query:
            gcs.failing = query["failing"]
            self.reply(200)
        elif gcs.failing == "all" or (gcs.failing == "listings" and not name):
            self.reply(503, {"error": {"code": 503, "message": "Backend Error"}})
        elif "/b/bucket/" not in url.path:
            self.reply(404, {"error": {"code": 404, "message": "The bucket does not exist."}})
        elif self.command == "POST":
            name = query.get("name") or json.loads(body)["name"]
            gcs.uploads[name] = b""
            self.reply(200, Location=f"http://127.0.0.1:{gcs.server_port}/upload/b/bucket/o/{name}")
        elif self.command == "PUT":
            gcs.uploads[name] += body
            if self.headers["Content-Range"].endswith("/*"):
                self.reply(308, Range=f"bytes=0-{len(gcs.uploads[name]) - 1}")
            else:
                gcs.objects[name] = gcs.uploads.pop(name)
                self.reply(200, gcs.metadata(name))
        elif not name:
            self.reply(200, gcs.listing(query.get("prefix", ""), query.get("delimiter")))
        elif name not in gcs.objects:
            self.reply(404, {"error": {"code": 404, "message": "No such object"}})
        elif self.command == "DELETE":
            del gcs.objects[name]
            self.reply(204)
        elif query.get("alt") == "media":
            self.reply(200, gcs.objects[name])
        else:
            self.reply(200, gcs.metadata(name))

    do_GET = do_POST = do_PUT = do_DELETE = serve


if __name__ == "__main__":
    with Server() as gcs_server:
        print(gcs_server.server_port, flush=True)
        gcs_server.serve_forever()
