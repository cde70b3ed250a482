"""A stand-in for the Hub: what huggingface_hub calls to upload and download without Xet."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import ModelCard

TOKEN = "hf_stand_in_secret"
OWNER = "alice"
#: From the Hub's documentation, as far as timm's tags go.
LICENCES = {"apache-2.0", "mit", "bsd-3-clause", "cc-by-4.0", "cc-by-nc-4.0", "gemma", "unknown"}


def faults_of(card):
    header = ModelCard(card).data
    if header.license == "other":
        named = re.fullmatch(r"[a-z0-9-.]+", header.license_name or "other")
        return [] if named else ['"license_name" fails to match the required pattern']
    return [] if header.license in {*LICENCES, None} else ['"license" must be one of the list']


@dataclass
class Repo:
    private: bool
    files: dict = field(default_factory=dict)
    commits: int = 0

    @property
    def sha(self):
        return f"{self.commits:040x}"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs = {}, {}
        #: The name of a route whose connections are cut.
        self.broken = None
        #: Why commits are refused, if they are.
        self.refusal = None


_REPO = r"(?P<repo>[^/]+/[^/]+?)"
_ROUTES = [
    ("POST", "/api/repos/create", "create"),
    ("POST", "/api/validate-yaml", "validate"),
    ("POST", f"/api/models/{_REPO}/preupload/main", "preupload"),
    ("POST", rf"/{_REPO}\.git/info/lfs/objects/batch", "lfs_batch"),
    ("PUT", "/blobs/(?P<name>.+)", "put_blob"),
    ("POST", f"/api/models/{_REPO}/commit/main", "commit"),
    ("PUT", f"/api/models/{_REPO}/settings", "settings"),
    ("GET", f"/api/models/{_REPO}/tree/main", "tree"),
    ("GET", f"/api/models/{_REPO}(/revision/main)?", "info"),
    ("GET|HEAD", f"/{_REPO}/resolve/[^/]+/(?P<name>.+)", "download"),
]


class _Handler(BaseHTTPRequestHandler):
    def route(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        for methods, pattern, action in _ROUTES:
            if self.command in methods and (
                found := re.fullmatch(pattern, self.path.partition("?")[0])
            ):
                parts = found.groupdict()
                if action == self.server.broken:
                    return None
                if action != "put_blob" and self.headers.get("Authorization") != f"Bearer {TOKEN}":
                    return self.reply({"error": "Invalid credentials"}, 401)
                if "repo" in parts and parts["repo"] not in self.server.repos:
                    return self.reply({}, 404, {"X-Error-Code": "RepoNotFound"})
                return getattr(self, action)(body, self.server.repos.get(parts.get("repo")), parts)
        return self.reply({}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = route

    def log_message(self, *_):
        """Quiet."""

    def reply(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def create(self, body, *_):
        asked = json.loads(body)
        name = f"{asked['organization']}/{asked['name']}"
        if asked["organization"] != OWNER:
            return self.reply({"error": "You don't have the rights to create a model here"}, 403)
        status = 409 if name in self.server.repos else 200
        self.server.repos.setdefault(name, Repo(_wants_private(asked)))
        return self.reply({"url": f"{self.server.url}/{name}"}, status)

    def validate(self, body, *_):
        errors = [{"message": fault} for fault in faults_of(json.loads(body)["content"])]
        self.reply({"errors": errors, "warnings": []}, 400 if errors else 200)

    def preupload(self, body, *_):
        paths = [file["path"] for file in json.loads(body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        self.reply(
            {
                "files": [
                    {"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()
                ]
            }
        )

    def lfs_batch(self, body, *_):
        objects = json.loads(body)["objects"]
        for one in objects:
            one["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{one['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

    def put_blob(self, body, *_):
        self.server.blobs[hashlib.sha256(body).hexdigest()] = body
        self.reply({})

    def commit(self, body, repo, parts):
        if self.server.refusal:
            return self.reply({"error": self.server.refusal}, 400)
        for line in map(json.loads, body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                repo.files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                repo.files[value["path"]] = self.server.blobs[value["oid"]]
            elif line["key"] == "deletedFile":
                del repo.files[value["path"]]
        repo.commits += 1
        return self.reply(
            {
                "commitOid": repo.sha,
                "commitUrl": f"{self.server.url}/{parts['repo']}/commit/{repo.sha}",
            }
        )

    def settings(self, body, repo, _):
        repo.private = _wants_private(json.loads(body))
        self.reply({})

    def info(self, _, repo, parts):
        siblings = [{"rfilename": name} for name in repo.files]
        self.reply(
            {"id": parts["repo"], "private": repo.private, "sha": repo.sha, "siblings": siblings}
        )

    def tree(self, _, repo, __):
        self.reply(
            [{"type": "file", "path": p, "size": len(c), "oid": "0"} for p, c in repo.files.items()]
        )

    def download(self, _, repo, parts):
        if (content := repo.files.get(parts["name"])) is None:
            return self.reply({}, 404, {"X-Error-Code": "EntryNotFound"})
        return self.reply(
            content, 200, {"X-Repo-Commit": repo.sha, "ETag": hashlib.sha256(content).hexdigest()}
        )


def _wants_private(asked):
    """Older clients send `private`, and newer ones `visibility`. The Hub's default is public."""
    return asked.get("private", asked.get("visibility") == "private")
