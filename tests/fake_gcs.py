"""As much of Cloud Storage's JSON API as gcsfs and TensorStore use, in memory.

TensorStore commits with generation preconditions, which gcp-storage-emulator lacks.
"""

import base64
import contextlib
import hashlib
import itertools
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

_ROUTE = re.compile(r"(?:/upload|/download)?/storage/v1/b/([^/]+)(/o)?/?(.*)")
_TIME = "2026-01-01T00:00:00.000Z"


def _json(content, status=200):
    return status, {"Content-Type": "application/json"}, json.dumps(content).encode()


def _error(status, message):
    return _json({"error": {"code": status, "message": message}}, status)


class FakeGcs(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.buckets = {}  # Bucket, then name, then (generation, content).
        self.private = set()  # Buckets that refuse anonymous callers.
        self.unknown = []  # Requests that aren't for storage, such as those for credentials.
        self.before_write = lambda bucket, name: None  # It may return a status to fail with.
        self.mutex = threading.RLock()
        self._numbers, self._uploads = itertools.count(1), {}
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def redirect_clients(self):
        """Sends storage requests here, and switches off look-ups of credentials and buckets."""
        os.environ.update(
            STORAGE_EMULATOR_HOST=f"http://{self.address}",
            TENSORSTORE_GCS_HTTP_URL=f"http://{self.address}",
            TENSORSTORE_GCS_HTTP_VERSION="v1",
            GOOGLE_AUTH_TOKEN_FOR_TESTING="none",
            FSSPEC_GCS_TOKEN="anon",
            GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
            GCSFS_NO_TELEMETRY="1",
            EPATH_USE_TF="false",
            NO_GCE_CHECK="true",
            GCE_METADATA_HOST=self.address,
            GCE_METADATA_ROOT=self.address,
            GCE_METADATA_IP=self.address,
            no_proxy="127.0.0.1",
        )
        from orbax.checkpoint._src.path import gcs_utils

        assert gcs_utils._get_bucket_info, "Orbax's look-up has moved."
        gcs_utils._get_bucket_info = lambda bucket: gcs_utils._BucketInfo()

    def put(self, bucket, name, content):
        with self.mutex:
            self.buckets[bucket][name] = next(self._numbers), content

    def files(self, bucket, folder):
        with self.mutex:
            return {
                name.removeprefix(f"{folder}/"): content
                for name, (_, content) in self.buckets[bucket].items()
                if name.startswith(f"{folder}/")
            }

    def answer(self, method, url, headers, body):
        path, query = urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
        if path == "/batch/storage/v1":
            return self._batch(body)
        if not (route := _ROUTE.fullmatch(path)):
            self.unknown.append(f"{method} {url}")
            return _error(404, "Not found")
        bucket, name = route[1], unquote(route[3])
        if bucket in self.private:
            return _error(401, "Anonymous caller does not have storage.objects.list access.")
        if bucket not in self.buckets:
            return _error(404, "The specified bucket does not exist.")
        if not route[2]:
            return _json({"kind": "storage#bucket", "name": bucket})
        if path.startswith("/upload"):
            return self._upload(bucket, query, headers, body)
        if not name:
            return self._list(bucket, query)
        if name not in self.buckets[bucket]:
            return _error(404, "No such object")
        if refusal := self._precondition(bucket, name, query):
            return refusal
        if method == "DELETE":
            del self.buckets[bucket][name]
            return 204, {}, b""
        if query.get("alt") == "media":
            return self._download(bucket, name, headers.get("Range"))
        return _json(self._describe(bucket, name))

    def _precondition(self, bucket, name, query):
        generation = str(self.buckets[bucket].get(name, [0])[0])
        if query.get("ifGenerationMatch", generation) != generation:
            return _error(412, "Precondition failed")
        return (304, {}, b"") if query.get("ifGenerationNotMatch") == generation else None

    def _describe(self, bucket, name):
        generation, content = self.buckets[bucket][name]
        return {
            "kind": "storage#object",
            "bucket": bucket,
            "name": name,
            "size": str(len(content)),
            "generation": str(generation),
            "metageneration": "1",
            "md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode(),
            "timeCreated": _TIME,
            "updated": _TIME,
        }

    def _list(self, bucket, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        for name in sorted(self.buckets[bucket]):
            if name.startswith(prefix):
                head, slash, _ = name.removeprefix(prefix).partition("/")
                if slash and query.get("delimiter"):
                    folders.add(f"{prefix}{head}/")
                else:
                    items.append(self._describe(bucket, name))
        return _json({"kind": "storage#objects", "items": items, "prefixes": sorted(folders)})

    def _download(self, bucket, name, span):
        generation, content = self.buckets[bucket][name]
        headers = {"x-goog-generation": generation, "x-goog-metageneration": 1}
        if not span:
            return 200, headers, content
        first, last = span.removeprefix("bytes=").split("-")
        start = int(first) if first else max(len(content) - int(last), 0)
        part = content[start : int(last) + 1 if first and last else None]
        if not part:
            return _error(416, "Requested range not satisfiable")
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return 206, headers, part

    def _upload(self, bucket, query, headers, body):
        if "upload_id" in query:
            # The tests' files fit in one chunk.
            assert not headers["Content-Range"].endswith("*")
            query = self._uploads[query["upload_id"]]
        elif query["uploadType"] == "resumable":
            number = str(next(self._numbers))
            self._uploads[number] = query | json.loads(body)
            location = f"http://{self.address}/upload/storage/v1/b/{bucket}/o?upload_id={number}"
            return 200, {"Location": location}, b""
        name = query["name"]
        if status := self.before_write(bucket, name):
            return _error(status, "The upload failed")
        if refusal := self._precondition(bucket, name, query):
            return refusal
        self.put(bucket, name, body)
        return _json(self._describe(bucket, name))

    def _batch(self, body):
        text = ""
        for url in re.findall(r"DELETE (\S+)", body.decode()):
            status, _, content = self.answer("DELETE", url, {}, b"")
            text += f"--part\nContent-Type: application/http\n\nHTTP/1.1 {status}\n\n"
            text += f"{content.decode()}\n"
        return 200, {"Content-Type": "multipart/mixed; boundary=part"}, f"{text}--part--".encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # gcsfs races two requests for a path, and hangs up on the loser.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.mutex:
            status, headers, content = self.server.answer(
                self.command, self.path, self.headers, body
            )
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def log_message(self, *arguments):
        pass
