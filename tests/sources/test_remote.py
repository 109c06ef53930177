"""https://, s3:// and hf:// sources, each against a loopback server of one folder."""

import json
import re
import shutil
import sys
import zipfile
from email.utils import formatdate
from http.server import SimpleHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

import pytest

import logexport
from logexport.sources import links
from logexport.testing.logs import save_state, training
from support.commands import DATA
from support.commands import logexport as command
from support.loopback import NOWHERE, Handler, Server

PAGE = 1000
MODIFIED = 1_700_000_000
COMMIT = {"id": "0", "title": "", "message": "", "authors": [], "date": "2023-11-14T22:13:20.000Z"}


def rename_run(arguments):
    """Puts a path of the same length in place of the `run_name`."""
    with zipfile.ZipFile(arguments) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(arguments, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(b"tiny-", b"./ti-"))


@pytest.fixture
def root(tmp_path):
    shutil.copytree(DATA / "resumed/out", tmp_path / "org/repo")
    for arguments in tmp_path.rglob("training_args.bin"):  # so that the link names the runs
        rename_run(arguments)
    (tmp_path / "org/repo/checkpoint-6/model.safetensors").write_bytes(b"weights")
    return tmp_path


class Web(SimpleHTTPRequestHandler):
    def __init__(self, request, address, server):
        super().__init__(request, address, server, directory=server.root)

    def log_message(self, *_):
        self.server.paths.append(self.path)


class Store(Handler):
    def answer(self):
        self.body = self.read_body().decode()
        self.server.paths.append(self.path)
        url = urlsplit(self.path)
        self.route(unquote(url.path).strip("/"), {k: v[0] for k, v in parse_qs(url.query).items()})

    def send_file(self, path):
        if not path.is_file():
            return self.reply(404, b"", {"X-Error-Code": "EntryNotFound"})
        data = path.read_bytes()
        headers = {"ETag": '"1"', "Last-Modified": formatdate(MODIFIED, usegmt=True)}
        if not (wanted := self.headers.get("Range")):
            return self.reply(200, data, headers)
        first, last = wanted.removeprefix("bytes=").split("-")
        return self.reply(206, data[int(first) : int(last or len(data)) + 1], headers)


class S3(Store):
    def route(self, path, query):
        if "list-type" not in query:
            return self.send_file(self.server.root / path)
        prefix, entries = query.get("prefix", ""), []
        folder = self.server.root / path / prefix
        for item in sorted(folder.iterdir()) if folder.is_dir() else []:
            entries.append(
                f"<CommonPrefixes><Prefix>{prefix}{item.name}/</Prefix></CommonPrefixes>"
                if item.is_dir()
                else f"<Contents><Key>{prefix}{item.name}</Key><Size>{item.stat().st_size}</Size>"
                '<ETag>"1"</ETag><LastModified>2023-11-14T22:13:20Z</LastModified></Contents>'
            )
        count = f"<KeyCount>{len(entries)}</KeyCount>"
        body = f"<ListBucketResult>{count}{''.join(entries)}</ListBucketResult>"
        return self.reply(200, body.encode())


class UnlistableS3(S3):
    """Without the right to list, a missing object is forbidden too."""

    def route(self, path, query):
        if "list-type" in query or not (self.server.root / path).is_file():
            return self.reply(403, b"<Error><Code>AccessDenied</Code></Error>")
        return super().route(path, query)


class Hub(Store):
    def route(self, path, query):
        repo = self.server.root / "org/repo"
        if file := re.fullmatch(r"(?:datasets/)?org/repo/resolve/(?:main|refs/pr/1)/(.+)", path):
            return self.send_file(repo / file[1])
        api = r"api/(?:model|dataset)s/org/repo/(tree|paths-info)/(?:main|refs/pr/1)/?(.*)"
        if not (asked := re.fullmatch(api, path)):
            headers = {"X-Error-Code": "RepoNotFound", "X-Error-Message": "Repository not found"}
            return self.reply(401, b"", headers)
        if asked[1] == "paths-info":
            items, more = (
                [repo / name for name in parse_qs(self.body)["paths"]],
                {"lastCommit": COMMIT},
            )
        elif (repo / asked[2]).is_dir():
            items, more = (
                sorted((repo / asked[2]).glob("**/*" if "recursive" in query else "*")),
                {},
            )
        else:
            return self.reply(404, b"", {"X-Error-Code": "EntryNotFound"})
        start, headers = int(query.get("cursor", 0)), {}
        if start + PAGE < len(items):
            following = urlencode(query | {"cursor": start + PAGE})
            headers["Link"] = f'<{self.server.url}/{path}?{following}>; rel="next"'
        entries = [
            {"type": "directory" if item.is_dir() else "file", "size": item.stat().st_size}
            | {"path": item.relative_to(repo).as_posix(), **more}
            for item in items[start : start + PAGE]
        ]
        return self.reply(200, json.dumps(entries).encode(), headers)


def inspect(root, handler, *sources, requests=None, **settings):
    with Server(handler) as server:
        server.root, server.paths = root, [] if requests is None else requests
        env = {
            "HF_ENDPOINT": server.url if issubclass(handler, Hub) else NOWHERE,
            "HF_HOME": str(root / "hf"),
            "AWS_ENDPOINT_URL": server.url,
            "AWS_ACCESS_KEY_ID": "0",
            "AWS_SECRET_ACCESS_KEY": "0",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        urls = [source.format(server.url) for source in sources]
        done = command("inspect", *urls, "--json", env=env | settings)
    assert not any("safetensors" in path for path in server.paths)
    return json.loads(done.stdout)["runs"]


@pytest.mark.parametrize("scheme", ["http", "s3", "hf"])
def test_a_remote_folder_reads_as_the_local_one(root, scheme):
    handler = {"http": Web, "s3": S3, "hf": Hub}[scheme]
    base = "{}/org/repo" if scheme == "http" else f"{scheme}://org/repo"
    local = [(run.name, run.points, run.params) for run in logexport.load(root / "org/repo")]
    for source, expected in (base, local), (f"{base}/trainer_state.json", local[:1]):
        runs = inspect(root, handler, source)
        assert [
            (r["name"], r.get("error") or r["points"], r.get("params")) for r in runs
        ] == expected
        assert scheme == "http" or {run["modified"] for run in runs} == {MODIFIED}
    assert "no such file" in inspect(root, handler, f"{base}/x/trainer_state.json")[0]["error"]


def test_side_files_are_found_on_a_server_that_lists_nothing(root):
    class FilesOnly(Store):
        def route(self, path, _):
            self.send_file(root / path)

    [run] = inspect(root, FilesOnly, "{}/org/repo/checkpoint-12/trainer_state.json")
    assert (run["name"], run["params"]["learning_rate"]) == ("repo", 0.002)


def test_a_hub_repository_with_only_its_card_and_its_runs(tmp_path):
    out, repo = DATA / "traces/all-traces/in/out", tmp_path / "org/repo"
    shutil.copytree(out / "runs", repo / "runs")
    shutil.copy(out / "README.md", repo)
    shutil.copy(DATA / "traces/console-bars/in/train.log", repo / "corpus.txt")  # is not fetched
    [run] = inspect(tmp_path, Hub, "hf://org/repo")
    assert (run["name"], run["points"], run["training"]) == ("repo", 104, "finished")
    shutil.rmtree(repo / "runs")
    [run] = inspect(tmp_path, Hub, "hf://org/repo")
    assert (run["name"], run["points"], run["params"]["seed"]) == ("repo", 20, 1)


@pytest.mark.parametrize(
    ("link", "runs"),
    [
        ("https://huggingface.co/org/repo", 2),
        ("huggingface.co/org/repo/tensorboard?params=scalars#frame", 2),
        ("https://hf.co/datasets/org/repo/tree/main/", 2),
        ("{}/org/repo/tree/refs%2Fpr%2F1", 2),
        ("hf://org/repo@refs/pr/1", 2),
        ("https://huggingface.co/org/repo/tree/main/checkpoint-12", 1),
        ("https://huggingface.co/org/repo/blob/main/trainer_state.json", 1),
        ("https://huggingface.co/org/repo/resolve/main/trainer_state.json?download=true", 1),
    ],
)
def test_a_pasted_hub_link_gives_runs_named_after_the_repository(root, link, runs):
    found = inspect(root, Hub, link)
    assert [run["name"].rpartition("@")[2] for run in found] == ["repo"] * runs
    assert all("learning_rate" in run["params"] for run in found)


@pytest.mark.parametrize("branch", ["main", "refs/heads/dev"])
def test_a_pasted_github_link(root, monkeypatch, branch):
    shutil.copytree(root / "org/repo", root / "me/project" / branch)
    with Server(Web) as server:
        server.root, server.paths = root, []
        monkeypatch.setattr(links, "GITHUB_FILES", server.url)
        link = f"https://github.com/me/project/blob/{branch}/trainer_state.json#L5"
        [run] = logexport.load(link)
    assert (run.name, len(run.params) > 100) == ("project", True)
    with pytest.raises(logexport.SourceError, match="give the link of a file, or a clone"):
        logexport.load("https://github.com/me/project/tree/main")


def test_a_large_repository_takes_a_few_api_calls(tmp_path):
    for n in range(30):
        folder = save_state(tmp_path / f"org/repo/sweep/{n}", training(6, n))
        for shard in range(40):
            (folder / f"shard-{shard}.pt").touch()
    requests = []
    assert len(inspect(tmp_path, Hub, "hf://org/repo", requests=requests)) == 30
    assert sum(path.startswith("/api/") for path in requests) == 3


@pytest.mark.parametrize("status", [429, 503])
def test_the_hubs_limit_and_passing_faults_are_waited_out(root, status):
    class Busy(Hub):
        def route(self, path, query):
            if self.server.paths.count(self.path) <= 1:
                return self.reply(status, b"", {"X-Error-Message": "busy"})
            return super().route(path, query)

    runs = inspect(root, Busy, "hf://org/repo", LOGEXPORT_TIMEOUT="2")
    local = logexport.load(root / "org/repo")
    assert [(r["points"], r["params"]) for r in runs] == [(r.points, r.params) for r in local]


@pytest.mark.parametrize(("status", "advice"), [(429, "five minutes"), (503, "again later")])
def test_a_hub_that_stays_busy_is_given_up(root, status, advice):
    class Busy(Hub):
        def route(self, *_):
            self.reply(status, b"")

    assert advice in inspect(root, Busy, "hf://org/repo", LOGEXPORT_TIMEOUT="0.1")[0]["error"]


def test_the_hubs_refusals_are_explained(root):
    class Gated(Hub):
        def send_file(self, _):
            self.reply(
                403, b"", {"X-Error-Code": "GatedRepo", "X-Error-Message": "Not on the list"}
            )

    class Silent(Hub):
        def route(self, *_):
            self.rfile.read(1)

    [run] = inspect(root, Gated, "hf://org/repo/trainer_state.json")
    assert re.search(r"\(Not on the list\); accept its terms.*HF_TOKEN", run["error"])
    [run] = inspect(root, Hub, "hf://org/typo")
    assert "(Repository not found); check the name" in run["error"]
    [run] = inspect(root, Silent, "hf://org/repo", LOGEXPORT_TIMEOUT="0.5")
    assert "does not answer" in run["error"]


@pytest.mark.parametrize("scheme", ["s3", "hf"])
def test_a_silent_server_is_waited_for_once(root, scheme):
    class Stalled({"s3": S3, "hf": Hub}[scheme]):
        def send_file(self, path):
            if path.is_dir():
                return super().send_file(path)
            requests.append(path)
            return self.rfile.read(1)

    requests = []
    [run] = inspect(root, Stalled, f"{scheme}://org/repo", LOGEXPORT_TIMEOUT="0.6")
    assert ("does not answer" in run["error"], len(requests) <= 4) == (True, True)


def test_side_files_in_a_bucket_that_may_not_be_listed(root):
    [local] = logexport.load(root / "org/repo/trainer_state.json")
    [run] = inspect(root, UnlistableS3, "s3://org/repo/trainer_state.json")
    assert run["params"] == local.params
    assert re.search("cannot be listed.*adapter_config.json", " ".join(run["notes"]))
    [run] = inspect(root, UnlistableS3, "s3://org/repo")
    assert "check your AWS credentials, or name a file" in run["error"]


def test_a_side_file_that_fails_is_noted(root):
    class Flaky(Store):
        def route(self, path, _):
            if path.endswith("training_args.bin"):
                return self.reply(503, b"")
            if not (root / path).suffix:
                return self.reply(200, b"<html>Welcome</html>", {"Content-Type": "text/html"})
            return self.send_file(root / path)

    [run] = inspect(root, Flaky, "{}/org/repo/trainer_state.json")
    assert re.search("training_args.bin.*503", " ".join(run["notes"]))
    assert "model_type" in run["params"]


def test_a_public_bucket_needs_no_credentials(root):
    none = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "")
    runs = inspect(root, S3, "s3://org/repo", HOME=str(root), **none)
    assert [run.get("error") for run in runs] == [None, None]


def test_another_scheme_names_its_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(logexport.SourceError, match=r"pip install gcsfs$"):
        logexport.load("gs://bucket/out")
