"""A SeaweedFS S3 server that listens on loopback only."""

import json
import shutil
from contextlib import suppress

import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.support.servers import Process, find_free_port, wait_until

BUCKET, KEY_ID, SECRET = "tables", "test-key-id", "test-secret-access-key"


class SeaweedServer(Process):
    def __init__(self, directory):
        if not shutil.which("weed"):
            pytest.skip("SeaweedFS's weed is not on PATH")
        credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        components = ("master", "volume", "filer", "s3")
        ports = {
            f"{component}.port{kind}": find_free_port()
            for component in components
            for kind in ("", ".grpc")
        }
        options = ports | {
            "dir": directory,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "master.raftHashicorp": "true",
            "master.heartbeatInterval": "100ms",
            "master.electionTimeout": "200ms",
            "volume.max": 100,
            "s3": "true",
            "s3.config": directory / "s3.json",
            "s3.port.iceberg": 0,
        }
        command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
        super().__init__(command, directory)
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        # All four are set, so that no client falls back to another credential source.
        self.variables = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        try:
            wait_until(self._has_bucket, interval_seconds=0.1)
        except BaseException:
            self.kill()
            raise

    def open_store(self, prefix):
        return S3Store(
            BUCKET,
            prefix=prefix,
            config={name.lower(): value for name, value in self.variables.items()},
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def _has_bucket(self):
        assert self.process.poll() is None, self.log
        with suppress(BaseError, FileNotFoundError):
            # SeaweedFS creates a bucket when an admin first writes to it.
            return self.open_store("probe").put("probe", b"probe")
