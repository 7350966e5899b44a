# SPDX-License-Identifier: GPL-2.0-or-later
"""Stand-ins for GitHub and the package registries, under their real names and paths.

One nginx serves them all, at the address of sink.example.com, from a folder for each host. Each registry has
one large package that depends on many small ones, so that clients open as many connections as they like to.
"""

import base64
import hashlib
import io
import json
import random
import tarfile
import zipfile
from pathlib import Path
from typing import Any

from .host import wait_until
from .lab import Lab
from .servers import SINK, start_nginx

HOSTS = ["github.com", "api.github.com", "raw.githubusercontent.com", "registry.npmjs.org", "pypi.org",
         "files.pythonhosted.org", "proxy.golang.org", "storage.googleapis.com", "debian.map.fastlydns.net"]
# Debian's archive has both an alias and an SRV record, which apt asks for.
LAB_OPTIONS: dict[str, Any] = {
    "names": dict.fromkeys(HOSTS, list(SINK.values())),
    "dnsmasq": ["cname=deb.debian.org,debian.map.fastlydns.net",
                "srv-host=_http._tcp.deb.debian.org,debian.map.fastlydns.net,80"]}
SMALL = [f"part{number}" for number in range(30)]
PACKAGES = ["whole", *SMALL]

SITES = """
    server {
        LISTEN
        access_log registries.log;
        ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.2 TLSv1.3;
        client_max_body_size 0; root HOME/hosts/$host;
        types { text/html html; image/svg+xml svg; }
        add_header Access-Control-Allow-Origin *; add_header Alt-Svc 'h3=":443"';
        location /-/npm/v1/security/ { return 200 '{}'; }
        location ~ /@v/.*zip$ { return 302 https://storage.googleapis.com/modules$request_uri.stored; }
        location /project.git/ { proxy_pass http://unix:HOME/git.sock; }
    }
"""
GIT_BACKEND = """
import http.server, os, socketserver, subprocess
class Backend(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        cgi = dict(os.environ, GIT_PROJECT_ROOT="files", GIT_HTTP_EXPORT_ALL="1", REMOTE_USER="agent",
                   REQUEST_METHOD=self.command, PATH_INFO=path, QUERY_STRING=query,
                   CONTENT_TYPE=self.headers.get("Content-Type", ""))
        reply = subprocess.check_output(["git", "http-backend"], input=body, env=cgi)
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n" + reply)
    do_POST = do_GET
socketserver.UnixStreamServer("git.sock", Backend).serve_forever()
"""


def contents(package: str) -> bytes:
    return random.Random(package).randbytes(4 << 20 if package == "whole" else 20_000)


def needs(package: str) -> list[str]:
    return SMALL if package == "whole" else []


def zipped(files: dict[str, str | bytes]) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return out.getvalue()


def tarred(files: dict[str, bytes]) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz", compresslevel=1) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return out.getvalue()


class Registries:
    """Each registry is empty until its method is called."""

    def __init__(self, lab: Lab) -> None:
        self.lab, self.host = lab, lab.internet
        home = self.host.home
        listen = "".join(f"listen {a}:80; listen {a}:443 ssl http2;" for a in (SINK[4], f"[{SINK[6]}]"))
        start_nginx(self.host, "registries", SITES.replace("LISTEN", listen).replace("HOME", str(home)))

    def put(self, url: str, data: str | bytes) -> None:
        path = self.host.home / "hosts" / url
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)

    def git(self) -> Path:
        """https://github.com/project.git, which takes pushes. Returns its folder."""
        socket = self.host.home / "git.sock"
        self.host.spawn("python3", "-c", GIT_BACKEND)
        wait_until(socket.exists, "git's server to listen")
        return self.lab.serve_git()

    def npm(self) -> None:
        for name in PACKAGES:
            manifest = {"name": name, "version": "1.0.0", "dependencies": dict.fromkeys(needs(name), "1")}
            tarball = tarred({"package/package.json": json.dumps(manifest).encode(),
                              "package/data": contents(name)})
            url = f"registry.npmjs.org/-/{name}-1.0.0.tgz"
            dist = {"tarball": f"https://{url}",
                    "integrity": "sha512-" + base64.b64encode(hashlib.sha512(tarball).digest()).decode()}
            self.put(url, tarball)
            self.put(f"registry.npmjs.org/{name}", json.dumps({
                "name": name, "dist-tags": {"latest": "1.0.0"},
                "versions": {"1.0.0": {**manifest, "dist": dist}}}))

    def pypi(self) -> None:
        for name in PACKAGES:
            wheel, info = f"{name}-1.0-py3-none-any.whl", f"{name}-1.0.dist-info"
            requires = "".join(f"Requires-Dist: {other}\n" for other in needs(name))
            self.put(f"files.pythonhosted.org/packages/{wheel}", zipped({
                f"{name}/data": contents(name), f"{info}/RECORD": "",
                f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{requires}"}))
            self.put(f"pypi.org/simple/{name}/index.html",
                     f'<!DOCTYPE html><a href="https://files.pythonhosted.org/packages/{wheel}">{wheel}</a>')

    def debian(self) -> None:
        """The packages can be downloaded, but not unpacked."""
        index = ""
        for name in PACKAGES:
            data = contents(name)
            self.put(f"deb.debian.org/debian/pool/{name}.deb", data)
            index += (f"Package: {name}\nVersion: 1\nArchitecture: all\nDepends: {', '.join(needs(name))}\n"
                      f"Filename: pool/{name}.deb\nSize: {len(data)}\n"
                      f"SHA256: {hashlib.sha256(data).hexdigest()}\n\n")
        self.put("deb.debian.org/debian/Packages", index)

    def go(self) -> None:
        for name in PACKAGES:
            module, at = f"example.com/{name}", f"example.com/{name}/@v/v1.0.0"
            go_mod = f"module {module}\n" + "".join(f"require example.com/{n} v1.0.0\n" for n in needs(name))
            self.put(f"proxy.golang.org/{at}.info", '{"Version": "v1.0.0"}')
            self.put(f"proxy.golang.org/{at}.mod", go_mod)
            self.put(f"storage.googleapis.com/modules/{at}.zip.stored",
                     zipped({f"{module}@v1.0.0/go.mod": go_mod, f"{module}@v1.0.0/data": contents(name)}))

    def page(self) -> None:
        """https://github.com/, whose title comes to say what it has loaded. It also has a tracker."""
        for name in SMALL:
            self.put(f"raw.githubusercontent.com/{name}.svg",
                     '<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>')
        self.put("api.github.com/user", "agent")
        self.put("github.com/index.html", "".join([
            '<!DOCTYPE html><script src="https://unlisted.example.com/tracker.js"></script>',
            *(f'<img src="https://raw.githubusercontent.com/{name}.svg">' for name in SMALL),
            """<script>onload = () => {
                const request = new XMLHttpRequest();
                request.open("GET", "https://api.github.com/user", false);
                request.send();
                const loaded = [...document.images].filter(image => image.naturalWidth).length;
                document.title = `${request.responseText} has ${loaded} images`;
            }</script>"""]))
