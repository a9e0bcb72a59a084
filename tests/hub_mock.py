"""The part of the Hub's HTTP interface that huggingface_hub uses to publish and fetch a model."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import yaml

TOKEN = "hf_madeUpForTheMock"


@dataclass
class Repo:
    private: bool
    files: dict[str, bytes] = field(default_factory=dict)
    branches: dict[str, "Repo"] = field(default_factory=dict)
    gated: bool = False  # Anyone sees the list of its files, and nobody their content.

    def at(self, revision):
        by_commit = {repo.sha: repo for repo in (*self.branches.values(), self)}
        return (by_commit | self.branches | {"main": self}).get(revision)

    @property
    def sha(self):
        return sha1(repr(sorted((name, sha1(data)) for name, data in self.files.items())).encode())


def sha1(data):
    return hashlib.sha1(data).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.large_files, self.bodies = {}, {}, []
        self.refuses = None  # The name of a `Handler` method that is to fail.
        self.busy = {}  # By such a name, the statuses with which its next requests are put off.
        self.drops = None  # The name of a file whose download always breaks off.


REPO = r"(?P<name>[\w.-]+/[\w.-]+)"
AT = r"(?P<revision>\w+)"
DATASET_ID = r"(?:[\w-]+/)?[\w.-]+"  # The Hub's pattern for a card's dataset.type.
ROUTES = {
    "POST /api/repos/create": "create",
    "POST /api/validate-yaml": "validate",
    rf"POST /api/models/{REPO}/preupload/{AT}": "preupload",
    rf"POST /api/models/{REPO}/branch/(?P<branch>\w+)": "branch",
    rf"POST /{REPO}\.git/info/lfs/objects/batch": "lfs_batch",
    r"PUT /storage/(?P<oid>\w+)": "lfs_put",
    rf"POST /api/models/{REPO}/commit/{AT}": "commit",
    rf"GET /api/models/{REPO}/tree/{AT}(?P<under>/.*)?": "tree",
    rf"GET /api/models/{REPO}(?:/revision/{AT})?": "info",
    rf"(?:GET|HEAD) /{REPO}/resolve/{AT}/(?P<path>.+)": "resolve",
}


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.bodies.append(self.body)
        line = f"{self.command} {unquote(urlsplit(self.path).path)}"
        for pattern, method in ROUTES.items():
            if found := re.fullmatch(pattern, line):
                return self.dispatch(method, found.groupdict())
        self.reply({"error": line}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def dispatch(self, method, parts):
        self.name = parts.pop("name", None)
        self.repo = self.server.repos.get(self.name)
        is_known = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        revision = parts.pop("revision", None) or "main"
        if self.server.busy.get(method):
            self.reply({"error": "Slow down."}, self.server.busy[method].pop(), {"Retry-After": 7})
        elif method == self.server.refuses or (self.command == "POST" and not is_known):
            self.reply({"error": "Refused."}, 403 if is_known else 401)
        elif self.name and (self.repo is None or (self.repo.private and not is_known)):
            self.reply({"error": "Not found."}, 404, {"X-Error-Code": "RepoNotFound"})
        elif self.repo and not self.repo.at(revision):
            self.reply({"error": "Invalid rev id"}, 404, {"X-Error-Code": "RevisionNotFound"})
        elif method == "resolve" and self.repo.gated:
            self.reply({"error": "Access is restricted."}, 403, {"X-Error-Code": "GatedRepo"})
        else:
            self.repo = self.repo and self.repo.at(revision)
            getattr(self, method)(**parts)

    def reply(self, content, status=200, headers=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(data)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, *args):
        pass

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked['organization'] or 'owner'}/{asked['name']}"
        status = 409 if name in self.server.repos else 200
        self.server.repos.setdefault(name, Repo(asked.get("visibility") == "private"))
        self.reply({"url": f"{self.server.url}/{name}"}, status)

    def branch(self, branch):
        self.repo.branches.setdefault(branch, Repo(self.repo.private, dict(self.repo.files)))
        self.reply({})

    def validate(self):
        card = yaml.safe_load(json.loads(self.body)["content"].split("---\n")[1])
        for result in (r for model in card.get("model-index", ()) for r in model["results"]):
            if not re.fullmatch(DATASET_ID, result["dataset"]["type"], re.ASCII):
                return self.reply({"errors": [{"message": "dataset.type fails to match"}]}, 400)
        self.reply({})

    def preupload(self):
        paths = (file["path"] for file in json.loads(self.body)["files"])
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        files = [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]
        self.reply({"files": files})

    def lfs_batch(self):
        objects = json.loads(self.body)["objects"]
        for file in objects:
            file["actions"] = {"upload": {"href": f"{self.server.url}/storage/{file['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

    def lfs_put(self, oid):
        assert hashlib.sha256(self.body).hexdigest() == oid
        self.server.large_files[oid] = self.body
        self.reply({})

    def commit(self):
        for line in map(json.loads, self.body.splitlines()):
            change = line["value"]
            if line["key"] == "file":
                self.repo.files[change["path"]] = base64.b64decode(change["content"])
            elif line["key"] == "lfsFile":
                self.repo.files[change["path"]] = self.server.large_files[change["oid"]]
            elif line["key"] == "deletedFile":
                del self.repo.files[change["path"]]
        url = f"{self.server.url}/{self.name}/commit/{self.repo.sha}"
        self.reply({"commitUrl": url, "commitOid": self.repo.sha})

    def info(self):
        siblings = [{"rfilename": path} for path in self.repo.files]
        about = {"id": self.name, "sha": self.repo.sha, "private": self.repo.private}
        self.reply(about | {"siblings": siblings})

    def tree(self, under):
        files = {} if under else self.repo.files
        self.reply(
            [{"type": "file", "path": p, "size": len(d), "oid": sha1(d)} for p, d in files.items()]
        )

    def resolve(self, path):
        headers = {"X-Repo-Commit": self.repo.sha}
        if (data := self.repo.files.get(path)) is None:
            return self.reply({}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        headers |= {"ETag": f'"{sha1(data)}"', "Content-Length": len(data)}
        self.reply(b"" if path == self.server.drops else data, 200, headers)
