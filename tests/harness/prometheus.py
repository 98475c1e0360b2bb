"""Runs a real Prometheus."""

import json
import re
import subprocess
import urllib.parse
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from tests.harness.waiting import wait_for
from tests.harness.web import http


class Prometheus:
    """Scrapes `targets`, each a HOST:PORT, during a `with` block. Its data is in `folder`/tsdb.

    It adds `labels` to every series that it scrapes.
    """

    def __init__(
        self,
        folder: Path,
        targets: Iterable[str] = (),
        interval_s: float = 1,
        rule_files: Iterable[Path] = (),
        labels: Mapping[str, str] | None = None,
    ) -> None:
        scraped = {"targets": list(targets), "labels": labels or {}}
        config = {
            "global": {
                "scrape_interval": f"{interval_s * 1000:.0f}ms",
                "evaluation_interval": "2s",
            },
            "rule_files": list(map(str, rule_files)),
            "scrape_configs": [{"job_name": "rekindle", "static_configs": [scraped]}],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        self._log = folder / "prometheus.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [
                    "prometheus",
                    f"--config.file={folder}/prometheus.yml",
                    f"--storage.tsdb.path={folder}/tsdb",
                    "--web.listen-address=127.0.0.1:0",
                ],
                stderr=log,
            )

    def __enter__(self) -> Self:
        def listening() -> re.Match[str] | None:
            log = self._log.read_text()
            assert self.process.poll() is None, log
            is_ready = "ready to receive" in log
            return re.search(r'"Listening on" address=(\S+)', log) if is_ready else None

        try:
            self.url = f"http://{wait_for(listening, 'Prometheus')[1]}/api/v1"
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def get(self, path: str, **parameters: object) -> Any:
        status, _, body = http(f"{self.url}/{path}?{urllib.parse.urlencode(parameters)}")
        assert status == 200, (body, parameters)
        return json.loads(body)["data"]

    def query(self, expression: str, at: float | None = None) -> list[dict[str, Any]]:
        """Returns the series that the expression gives at a Unix time, by default now."""
        return self.get("query", query=expression, time=at or "")["result"]

    def values(self, expression: str, at: float | None = None) -> list[float]:
        return [float(row["value"][1]) for row in self.query(expression, at)]
