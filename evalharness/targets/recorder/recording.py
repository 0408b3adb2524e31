"""One variant's recorder, which groups calls by the attempt that made them."""

import base64
import json
import tempfile
import threading
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

from evalharness.model import Json
from evalharness.model.traces import Traffic
from evalharness.targets.recorder.calls import RecordedCall, detect_disconnects
from evalharness.targets.recorder.certificates import AUTHORITY_NAME, get_authority
from evalharness.targets.recorder.credentials import find_credentials
from evalharness.targets.recorder.parsing import RecordedAttempt, list_other_hosts, parse_attempt
from evalharness.targets.recorder.server import RecorderServer
from evalharness.targets.recorder.stubs import Stubs
from evalharness.targets.recorder.upstream import UpstreamConnector
from evalharness.targets.recorder.variables import build_proxy_variables, list_http_ports, write_bundles

NO_TAG = "0" * 10  # in a worker's proxy credentials, since it tags each request separately
_PYTHON_HOOK = Path(__file__).parents[1] / "applications/workers/scripts/evalharness_attempts.py"


class Recorder:
    """`env` is the application's environment without the recorder, and `root` is its working directory."""

    def __init__(self, env: Mapping[str, str], root: Path, stubs: Sequence[Json] = ()) -> None:
        self._env = env
        self._bundle_directory = tempfile.TemporaryDirectory(prefix="evalharness-ca-", ignore_cleanup_errors=True)
        self._bundle_variables = write_bundles(env, root, Path(self._bundle_directory.name))
        self._calls_by_tag: dict[str, list[RecordedCall]] = {}
        self._untagged_calls_by_tag: dict[str, list[RecordedCall]] = {}  # calls that may belong to another attempt
        self._unreported_hosts: list[str] = []  # of the requests that belong to no attempt
        self._credentials: frozenset[str] = frozenset()  # of all attempts, since any attempt may print them
        self._tag_counter = count(1)
        self._lock = threading.Lock()
        self._server = RecorderServer(UpstreamConnector(env, root), Stubs(stubs), self._register_call)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def build_variables(self, tag: str = NO_TAG) -> dict[str, str]:
        """Return the environment variables that route a program's requests to the attempt `tag`."""
        hook_variables = {"EVALHARNESS_RECORDER": self._describe_recorder(tag), "EVALHARNESS_HOOK": str(_PYTHON_HOOK)}
        return self._build_proxy_variables(tag) | hook_variables

    def build_worker_variables(self) -> dict[str, str]:
        """Return the environment variables for a worker, which tags each request with its attempt."""
        return self._build_proxy_variables(NO_TAG) | {"EVALHARNESS_UNTAGGED": self._describe_recorder(NO_TAG)}

    def _build_proxy_variables(self, tag: str) -> dict[str, str]:
        return self._bundle_variables | build_proxy_variables(self._env, self._server.build_proxy_url(tag))

    def _describe_recorder(self, tag: str) -> str:
        """Return the JSON argument of `route_to_recorder`, which runs in the application's Python process."""
        recorder = {
            "port": self._server.server_address[1],
            "http_ports": list_http_ports(self._env),
            "credentials": base64.b64encode(f"{tag}:{self._server.secret}".encode()).decode(),
            "authority": get_authority().cert_pem.bytes().decode(),
            "authority_name": AUTHORITY_NAME,
        }
        return json.dumps(recorder)

    def begin_attempt(self) -> str:
        """Start recording an attempt's calls, and return its tag."""
        with self._lock:
            tag = str(next(self._tag_counter)).zfill(len(NO_TAG))
            self._calls_by_tag[tag] = []
            self._untagged_calls_by_tag[tag] = []
        return tag

    def end_attempt(self, tag: str, timed_out_after: float | None = None) -> RecordedAttempt:
        """Return the steps and provider error of attempt `tag`. `timed_out_after` is its timeout, if exceeded."""
        with self._lock:
            calls = self._calls_by_tag.pop(tag)
            untagged_calls = self._untagged_calls_by_tag.pop(tag)
            unreported_hosts, self._unreported_hosts = self._unreported_hosts, []
        detect_disconnects([*calls, *untagged_calls])
        recorded = parse_attempt(calls, timed_out_after)
        if untagged_calls and not recorded.error:
            recorded = recorded._replace(error=parse_attempt(untagged_calls, timed_out_after).error)
        if timed_out_after:
            for call in calls:
                call.abort_upstream()
        other_hosts = list_other_hosts(calls)
        model_call_count = sum(not call.is_stubbed for call in calls) - len(other_hosts)
        has_unread_calls = bool(untagged_calls) or model_call_count > len(recorded.steps)
        traffic = Traffic(self._credentials, (*other_hosts, *unreported_hosts), has_unread_calls)
        return recorded._replace(traffic=traffic)

    def _register_call(self, tag: str, call: RecordedCall) -> None:
        """Add `call` to attempt `tag`.

        An untagged call is a step only if exactly one attempt is active. Its error applies to every active attempt.
        """
        credentials = find_credentials(call.request_headers, call.path)
        with self._lock:
            if not credentials <= self._credentials:
                self._credentials |= credentials
            if tag == NO_TAG and len(self._calls_by_tag) == 1:
                (tag,) = self._calls_by_tag
            if tag in self._calls_by_tag:
                self._calls_by_tag[tag].append(call)
                return
            self._unreported_hosts += list_other_hosts([call])
            for calls in self._untagged_calls_by_tag.values() if tag == NO_TAG else ():
                calls.append(call)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._bundle_directory.cleanup()
