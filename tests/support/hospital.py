"""Stand-ins for a hospital's HL7 receiver and FHIR server, on loopback, and scans without images."""

import datetime as dt
import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import hl7
from sqlalchemy import select

from hepacs.store.tables import Job, JobStatus, Study

SCAN_DATE = dt.date(2024, 3, 14)
MRN = "https://hospital.example/mrn"


def add_scan(database, patient_id, **study):
    """A job that waits for a worker, so that its revision counts the reissues."""
    with database.write() as session:
        uid = f"1.2.{len(session.scalars(select(Study)).all())}"
        scan = Study(study_instance_uid=uid, patient_id=patient_id, sender="PACS", date=SCAN_DATE, **study)
        session.add(Job(study=scan, status=JobStatus.QUEUED, due_at=dt.datetime.now(dt.UTC)))


def reissues(database):
    """How often each patient's scan was reissued."""
    with database.read() as session:
        return {job.study.patient_id: job.revision for job in session.scalars(select(Job))}


class _Running:
    def __enter__(self):
        self.daemon_threads, self.port = True, self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Hl7Receiver(_Running, socketserver.ThreadingTCPServer):
    """Keeps each message as text, and answers with `code`; with None it hangs up."""

    def __init__(self, code="AA", control_id=None):
        super().__init__(("127.0.0.1", 0), None)
        self.code, self.control_id, self.messages = code, control_id, []

    def finish_request(self, request, _):
        data = b""
        while not data.endswith(b"\x1c\r") and (chunk := request.recv(2**16)):
            data += chunk
        self.messages.append(text := data.removeprefix(b"\x0b").removesuffix(b"\x1c\r").decode())
        if self.code:
            answer = hl7.parse(text).create_ack(self.code)
            if self.control_id:
                answer["MSA.2"] = self.control_id
            request.sendall(b"\x0b" + str(answer).encode() + b"\x1c\r")


class FhirServer(_Running, ThreadingHTTPServer):
    """Searches that filter only by type, two to a page, and transactions of conditional updates."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _FhirHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/fhir"
        self.resources, self.requests, self.transactions = [], [], []
        self.next_base, self.reply = self.url, None

    def add_patient(self, name, patient_id, system=MRN, **elements):
        identifier = [{"system": system, "value": patient_id}]
        self.resources.append({"resourceType": "Patient", "id": name, "identifier": identifier} | elements)

    def of_type(self, kind):
        return [each for each in self.resources if each["resourceType"] == kind]


class _FhirHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        kind, query = address.path.rpartition("/")[2], dict(parse_qsl(address.query))
        self.server.requests.append((kind, query, self.headers["Authorization"]))
        found, start = self.server.of_type(kind), int(query.get("start", 0))
        following = f"{self.server.next_base}/{kind}?{urlencode(query | {'start': start + 2})}"
        links = [{"relation": "next", "url": following}] if start + 2 < len(found) else []
        self._answer({"link": links, "entry": [{"resource": each} for each in found[start : start + 2]]})

    def do_POST(self):
        bundle = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.transactions.append(bundle)
        for entry in bundle["entry"]:
            assert entry["request"]["method"] == "PUT"
            kind, _, query = entry["request"]["url"].partition("?")
            system, value = dict(parse_qsl(query))["identifier"].split("|")
            for each in self.server.of_type(kind):
                if {"system": system, "value": value} in each.get("identifier", []):
                    self.server.resources.remove(each)
            self.server.resources.append(entry["resource"])
        self._answer({"entry": [{"response": {"status": "200 OK"}} for _ in bundle["entry"]]})

    def _answer(self, bundle):
        normal = 200, {}, json.dumps({"resourceType": "Bundle"} | bundle).encode()
        status, headers, body = self.server.reply or normal
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
