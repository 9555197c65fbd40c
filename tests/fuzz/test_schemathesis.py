"""Requests generated from our own OpenAPI description, sound and unsound."""

import subprocess
import sys
from pathlib import Path

import httpx2

from sayso.loading.load import LoadSettings
from tests.support.serving import serving_files

SECOND_SPELLINGS = r"^/(api/latest|api/oai/v1|chat|responses|completions|embeddings)"


def test_no_request_gets_a_server_error_or_hangs(tiny_folder, tmp_path):
    # A small context bounds the work that any request can ask for.
    settings = LoadSettings(context_size=48, threads=1)
    with serving_files([tiny_folder], settings) as url:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"]
        command += ["--checks=not_a_server_error", "--phases=fuzzing", "--mode=all"]
        command += ["--seed=1", "--max-examples=40", "--request-timeout=60"]
        command += [f"--exclude-path-regex={SECOND_SPELLINGS}", "--suppress-health-check=all"]

        assert subprocess.run(command, cwd=tmp_path).returncode == 0
        assert httpx2.get(f"{url}/health").status_code == 200
