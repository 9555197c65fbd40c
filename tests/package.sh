#!/usr/bin/env bash
# Installs sayso as users do, outside the checkout, and has each install serve a completion.
# The first Python gets a wheel built from the sdist. The last installs the committed tree from git.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
server=
trap 'kill $server 2>/dev/null || true; rm -rf "$work"' EXIT
cd "$work"

install() { "$1/bin/python" -m pip install --quiet --disable-pip-version-check "${@:2}"; }

serves() {
    : >log
    "$1/bin/sayso" serve --port 0 2>log &
    server=$!
    until url=$(grep -o 'http://.*/v1' log); do
        kill -0 $server || { cat log && exit 1; }
        sleep 0.5
    done
    "$1/bin/python" - "$url" <<'PYTHON'
import sys, httpx2
url = sys.argv[1]
body = {"prompt": "January, February, March, April,", "max_tokens": 1, "temperature": 0}
assert httpx2.post(f"{url}/completions", json=body).json()["choices"][0]["text"] == " May"
for page in ("", "web/main.js", "web/vendor/marked.js", "docs"):
    httpx2.get(url.removesuffix("v1") + page).raise_for_status()
print("Python", sys.version.split()[0], "serves")
PYTHON
    kill $server
    wait $server
}

"$1" -m venv wheel
install wheel build
wheel/bin/python -m build --outdir dist "$checkout" >log 2>&1 || { cat log && exit 1; }
install wheel dist/*.whl
serves wheel

"${!#}" -m venv git
install git "sayso[test] @ git+file://$checkout"
serves git
git/bin/python -m pytest -q -p no:cacheprovider "$checkout"/tests/{api,engine,http}
