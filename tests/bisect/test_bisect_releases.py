"""Searching the releases on a package index."""

import base64
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from bisect_kit import CLEAN, LEAKY, WORKLOAD, site_packages, snapshot, write

FOREIGN_TAG = "cp27-cp27m-win32"


def test_releases_go_by_pep_440_with_yanked_ones_and_pre_releases_on_request(bisect, index, monkeypatch):
    for version, source in [("1.11", LEAKY), ("1.10rc1", LEAKY), ("1.9", CLEAN), ("1.2", CLEAN)]:
        index.publish("lib", version, source)
    index.publish("lib", "1.10", LEAKY, yanked=True)
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    flags = ["--package", "Lib", "--good", "1.2", "--bad", "1.11"]
    assert bisect(*flags).changes() == [("1.9", "1.10", "introduced")]
    assert bisect(*flags, "--pre").changes() == [("1.9", "1.10rc1", "introduced")]


def test_other_packages_are_held_still_and_reported_when_they_move(bisect, index):
    for name in ("steady", "forced"):
        index.publish(name, "1", "")
        index.publish(name, "2", "")
    index.publish("lib", "1", LEAKY, requires=["steady", "forced"])
    index.publish("lib", "2", "import forced, steady\n" + CLEAN, requires=["steady", "forced>=2"])
    install = ["uv", "pip", "install", "--python", bisect.python, "--default-index", index.url]
    subprocess.run([*install, "lib==1", "steady==1", "forced==1"], check=True)
    installed = snapshot(site_packages(bisect.python))

    ended = bisect("--package", "lib", "--index-url", index.url, "--find-fix", "--bad", "1", "--good", "2")

    assert ended.changes() == [("1", "2", "fixed")]
    assert ended.change["moved"] == [{"name": "forced", "before": "1", "after": "2"}]
    assert snapshot(site_packages(bisect.python)) == installed


def test_a_package_may_share_a_namespace_with_one_that_is_installed(bisect, index):
    index.publish("lib", "1", CLEAN, file="space/lib/__init__.py")
    index.publish("lib", "2", LEAKY, file="space/lib/__init__.py")
    write(site_packages(bisect.python), {"space/neighbour.py": ""})
    write(bisect.start, {"workload.py": WORKLOAD.replace("import lib", "from space import lib, neighbour")})
    ended = bisect("--package", "lib", "--index-url", index.url, "--good", "1", "--bad", "2")
    assert ended.changes() == [("1", "2", "introduced")]


def test_releases_narrow_the_search_before_any_commit_is_built(bisect, index, repository):
    commits = repository.versions(CLEAN, CLEAN, CLEAN, CLEAN, LEAKY, LEAKY)
    for version, commit, source in [("1.0", 0, CLEAN), ("1.1", 2, CLEAN)]:
        index.publish("lib", version, source)
        repository.git("tag", f"v{version}", commits[commit])
    index.publish("lib", "2.0.dev20250801", LEAKY)
    repository.git("switch", "--orphan", "nightly")
    repository.commit(subject=f"2025-08-01 nightly release ({commits[5]})")

    ended = bisect.commits(repository, "1.0", "2.0.dev20250801", "--package", "lib", "--index-url", index.url)

    assert ended.changes() == [(commits[3], commits[4], "introduced")]
    assert ended.change["releases"] == ["1.1", "2.0.dev20250801"]
    assert not {probe["point"] for probe in ended.result["probes"]} & set(commits[:2])


def test_releases_that_are_missing_or_have_no_wheel_are_named(bisect, index):
    index.publish("lib", "1", CLEAN)
    index.publish("lib", "2", LEAKY, tag=FOREIGN_TAG)
    index.publish("lib", "4", LEAKY)

    def up_to(bad, package="lib"):
        return bisect("--package", package, "--index-url", index.url, "--good", "1", "--bad", bad)

    assert "no release 3 of lib; the nearest: 2, 4" in up_to("3").refusal()
    assert "`main` is not a version" in up_to("main").refusal()
    assert "no package named `other`" in up_to("4", package="other").refusal()
    assert "has no wheel for Python" in up_to("2").refusal()
    ended = up_to("4")
    assert ended.changes("range") == [("1", "4", "introduced")]
    assert ended.change["candidates"] == ["2", "4"]


class PrivateIndex(BaseHTTPRequestHandler):
    def do_GET(self):
        is_known = self.headers["Authorization"] == "Basic " + base64.b64encode(b"ada:secret").decode()
        self.send_response(200 if is_known else 401)
        self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps({"files": [{"filename": "lib-1.5.tar.gz"}]}).encode())


def test_an_index_may_need_a_password_which_is_never_shown(bisect, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), PrivateIndex) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def refusal(password):
            url = f"http://ada:{password}@127.0.0.1:{server.server_port}/simple"
            return bisect("--package", "lib", "--index-url", url, "--good", "1", "--bad", "2").refusal()

        listed, denied = refusal("secret"), refusal("mistyped")
        server.shutdown()
    assert "the nearest: 1.5" in listed
    assert "401" in denied and "mistyped" not in denied
