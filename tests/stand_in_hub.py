"""As much of the Hugging Face Hub as downloading and publishing use, on loopback."""

import base64
import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from toys import python

COMMIT = "a" * 40


class StandInHub(ThreadingHTTPServer):
    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.large_files = {}
        self.refusals = {}  # From a part of a path to a status and the Hub's reason.
        self.environment = os.environ | {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN": "hf_stand_in",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_ETAG_TIMEOUT": str(2**31),  # More than a socket can wait.
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, name, files, private=False):
        self.repositories[name] = {"private": private, "files": files}

    def run(self, code, **environment):
        """The client reads its endpoint on import, so it gets a process of its own."""
        return python("-c", code, env=self.environment | environment)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, content=b"", status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def refused(self):
        for part, (status, reason) in self.server.refusals.items():
            if part in self.path:
                self.reply({"error": reason}, status, X_Error_Message=reason)
                return True
        return False

    def do_GET(self):
        if self.refused():
            return
        match = re.match(r"(?:/api/models)?/([^/]+/[^/?]+)(?:/resolve/[^/]+/(.+))?", self.path)
        repository = self.server.repositories.get(match[1]) if match else None
        if repository is None:
            self.reply(status=404, X_Error_Code="RepoNotFound")
        elif match[2] is None:
            facts = {"id": match[1], "private": repository["private"], "sha": COMMIT}
            self.reply(facts | {"siblings": [{"rfilename": name} for name in repository["files"]]})
        elif (content := repository["files"].get(match[2])) is None:
            self.reply(status=404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        else:
            tag = hashlib.sha256(content).hexdigest()
            self.reply(content, ETag=f'"{tag}"', X_Repo_Commit=COMMIT)

    def do_HEAD(self):
        self.do_GET()

    def do_PUT(self):
        self.server.large_files[self.path.rpartition("/")[2]] = self.body()
        self.reply()

    def do_POST(self):
        body = self.body()
        if self.refused():
            return
        if self.path == "/api/repos/create":
            self.create(json.loads(body))
        elif "/preupload/" in self.path:
            paths = [file["path"] for file in json.loads(body)["files"]]
            modes = {p: "lfs" if p.endswith(".safetensors") else "regular" for p in paths}
            files = [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]
            self.reply({"files": files})
        elif self.path.endswith("/objects/batch"):
            objects = json.loads(body)["objects"]
            for item in objects:
                item["actions"] = {"upload": {"href": f"{self.server.url}/lfs/{item['oid']}"}}
            self.reply({"objects": objects})
        elif "/commit/" in self.path:
            self.commit("/".join(self.path.split("/")[3:5]), body)
        else:
            self.reply({})

    def create(self, request):
        name = f"{request['organization']}/{request['name']}"
        exists = name in self.server.repositories
        if not exists:
            self.server.add(
                name, {}, request.get("private") or request.get("visibility") == "private"
            )
        self.reply({"url": f"{self.server.url}/{name}"}, 409 if exists else 200)

    def commit(self, name, body):
        files = self.server.repositories[name]["files"]
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
            elif line["key"] == "lfsFile":
                files[line["value"]["path"]] = self.server.large_files[line["value"]["oid"]]
        self.reply({"commitUrl": f"{self.server.url}/{name}/commit/{COMMIT}", "commitOid": COMMIT})
