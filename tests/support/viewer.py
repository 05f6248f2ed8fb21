"""The OHIF viewer in Chromium, behind one origin with an Orthanc's DICOMweb."""

import json
import os
import re
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.support.servers import program

_CONFIGURATION = {
    "routerBasename": "/",
    "extensions": [],
    "modes": [],
    "showStudyList": False,
    "maxNumberOfWebWorkers": 1,
    "disableConfirmationPrompts": True,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "orthanc",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "orthanc",
            "configuration": {
                "name": "orthanc",
                "qidoRoot": "/dicom-web",
                "wadoRoot": "/dicom-web",
                "imageRendering": "wadors",
                "thumbnailRendering": "wadors",
                "enableStudyLazyLoad": True,
                "omitQuotationForMultipartRequest": True,
                "bulkDataURI": {"enabled": True},
            },
        }
    ],
}
_CHROMIUM_FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def ohif_dist():
    """The `dist` folder of the npm package @ohif/app."""
    folder = os.environ.get("HEPACS_OHIF_DIST")
    if not folder:
        pytest.skip("HEPACS_OHIF_DIST does not name OHIF's dist folder")
    return Path(folder)


class _Site(SimpleHTTPRequestHandler):
    def do_GET(self):
        with suppress(ConnectionError):  # the browser drops what it no longer needs
            if self.path.startswith("/dicom-web/"):
                headers = {name: self.headers[name] for name in ("Accept", "Host")}
                answer = self.server.orthanc.http.get(self.path, headers=headers)
                self._send(answer.status_code, answer.headers.get("Content-Type", ""), answer.content)
            elif self.path == "/app-config.js":
                self._send(200, "text/javascript", f"window.config = {json.dumps(_CONFIGURATION)}".encode())
            else:
                self.path = "/index.html" if self.path.startswith("/viewer?") else self.path
                super().do_GET()

    def _send(self, status, content_type, body):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def viewer_page(orthanc, dist):
    """A browser page whose relative URLs go to the viewer, and which reaches nothing but loopback."""
    assert orthanc.dicomweb_url
    site = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Site, directory=dist))
    site.orthanc = orthanc
    threading.Thread(target=site.serve_forever, daemon=True).start()
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=program("chromium"), args=_CHROMIUM_FLAGS)
            page = browser.new_page(
                base_url=f"http://127.0.0.1:{site.server_port}",
                viewport={"width": 1400, "height": 800},
                service_workers="block",
            )
            page.set_default_timeout(180_000)
            page.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), lambda route: route.abort())
            page.add_init_script("""localStorage.setItem("shownTours", '["basicViewerTour"]')""")
            yield page
            browser.close()
    finally:
        site.shutdown()
        site.server_close()
